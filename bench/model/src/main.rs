//! Replays every pair of some launch traces on virtual time, and judges gpool against the driver alone.

use std::path::PathBuf;
use std::thread;

use clap::Parser;
use gpool_model::{Hardware, Load, Node};
use gpool_trace::Trace;
use gpool_trace::judge::{Baseline, Summary, Verdict};
use gpool_wire::sys::{MICROSECOND, Nanos, SECOND};

const WARM_UP: Nanos = 2 * SECOND;

#[derive(Parser)]
#[command(about)]
struct Args {
    /// Launch traces or PyTorch profiles
    #[arg(required = true, num_args = 2..)]
    traces: Vec<PathBuf>,
    /// Multiply the hosts' times by this
    #[arg(long, value_name = "FACTOR", default_value_t = 1.0)]
    host_times: f64,
    /// How many seconds each mix is measured for
    #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u64).range(1..=3600))]
    seconds: u64,
    /// The hardware's turn, in microseconds
    #[arg(long, default_value_t = 2000, value_parser = clap::value_parser!(u64).range(1..=1_000_000))]
    turn: u64,
    /// The cost of a switch of context, in microseconds
    #[arg(long, default_value_t = 50, value_parser = clap::value_parser!(u64).range(..=1_000_000))]
    switch: u64,
    /// How late a sleeping thread wakes on average, in microseconds
    #[arg(long, default_value_t = 40, value_parser = clap::value_parser!(u64).range(1..=1_000_000))]
    wake_up: u64,
}

/// Each job's part of the GPU's time, and how far the daemon's figure was from that at worst.
fn measure(mut node: Node, time: Nanos) -> (Vec<f64>, f64) {
    node.run(WARM_UP);
    let take = |node: &mut Node, job| node.scheduler.take_total(gpool_scheduler::JobId(job));
    let _ = [0, 1].map(|job| take(&mut node, job));
    let got: Vec<_> = node.run(time).iter().map(|percent| percent / 100.0).collect();
    let errors =
        (0..).zip(&got).map(|(job, got)| take(&mut node, job).used as f64 / time as f64 - got);
    let error = errors.map(f64::abs).fold(0.0, f64::max);
    (got, error)
}

fn points(parts: &[f64]) -> String {
    parts.iter().map(|part| format!("{:4.1}", 100.0 * part)).collect::<Vec<_>>().join("/")
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let args = Args::parse();
    let [turn, switch, wake_up] = [args.turn, args.switch, args.wake_up].map(|it| it * MICROSECOND);
    let (hardware, time) = (Hardware { turn, switch, wake_up }, args.seconds * SECOND);
    let mut traces = Vec::new();
    for path in &args.traces {
        let trace =
            Trace::read(path).map_err(|error| error.to_string())?.with_host_times(args.host_times);
        let (alone, _) = measure(Node::unmanaged(hardware, &[Load::replaying(1.0, &trace)]), time);
        traces.push((
            path.file_stem().unwrap_or_default().to_string_lossy().escape_debug().to_string(),
            trace,
            alone[0],
        ));
    }

    let judge_pair = |&(a, b): &(usize, usize)| -> Vec<(String, Verdict, f64)> {
        let loads = |shares: [f64; 2]| {
            [Load::replaying(shares[0], &traces[a].1), Load::replaying(shares[1], &traces[b].1)]
        };
        let (driver, _) = measure(Node::unmanaged(hardware, &loads([0.5; 2])), time);
        let judge = |shares: [f64; 2]| {
            let baseline = Baseline::new(&shares, &[traces[a].2, traces[b].2], &driver);
            let (got, error) = measure(Node::new(hardware, &loads(shares)), time);
            let verdict = baseline.judge(&got);
            let line = format!(
                "{:24} {:24} {:.0}/{:.0}  {}  {}  {} {:6.1}% {:9.1}% {:7.1}",
                traces[a].0,
                traces[b].0,
                100.0 * shares[0],
                100.0 * shares[1],
                points(&baseline.due),
                points(&driver),
                points(&got),
                100.0 * verdict.throughput,
                100.0 * verdict.worst_job,
                100.0 * error
            );
            (line, verdict, error)
        };
        [[0.5, 0.5], [0.7, 0.3], [0.3, 0.7]].map(judge).into()
    };
    let pairs: Vec<_> =
        (0..traces.len()).flat_map(|a| (a + 1..traces.len()).map(move |b| (a, b))).collect();
    let mixes: Vec<_> = thread::scope(|scope| {
        let each = pairs.len().div_ceil(thread::available_parallelism().map_or(1, usize::from));
        let work = |pairs: &[(usize, usize)]| pairs.iter().flat_map(judge_pair).collect::<Vec<_>>();
        let threads: Vec<_> =
            pairs.chunks(each).map(|pairs| scope.spawn(move || work(pairs))).collect();
        threads
            .into_iter()
            .flat_map(|thread| thread.join().expect("a replay does not panic"))
            .collect()
    });

    println!(
        "Simulated, on virtual time. DUE, DRIVER and GPOOL are percentages of the GPU's time.\nTOTAL is the throughput against the driver, and STATUS how many points the daemon's figures were off.\n"
    );
    println!("{:49} SHARE  DUE        DRIVER     GPOOL       TOTAL  WORST JOB  STATUS", "PAIR");
    mixes.iter().for_each(|(line, ..)| println!("{line}"));
    let summary = Summary::of(mixes.iter().map(|(_, verdict, _)| verdict));
    let percent = |part: Option<f64>| part.map_or("-".into(), |it| format!("{:.1}%", 100.0 * it));
    println!(
        "\nThroughput: {} at worst where the driver is fair; {} on nine in ten; {} at worst.\n\
         Each job: {} at worst; {} of {} mixes have one under 98%.\n\
         Distance closed: {}. Status: {:.1} points off at worst.",
        percent(summary.worst_throughput_where_fair),
        percent(summary.throughput_of_nine_in_ten),
        percent(summary.worst_throughput),
        percent(summary.worst_job),
        summary.mixes_hurting_a_job,
        summary.mixes,
        percent(summary.distance_closed),
        100.0 * mixes.iter().map(|(.., error)| *error).fold(0.0, f64::max),
    );
    Ok(())
}
