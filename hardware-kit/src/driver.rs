//! What the driver and NVIDIA's runtime do.

use std::env;
use std::ffi::c_int;
use std::io::{BufRead, BufReader};
use std::time::Duration;

use anyhow::{Context, ensure};
use gpool_load::Burner;
use libloading::Library;

use crate::kit::{Kit, Output, Verdict};

/// The argument with which `run` is the client of [`runtime`].
pub const RUNTIME_PROBE: &str = "--probe-runtime";

fn suite(kit: &Kit, terms: Option<&str>) -> anyhow::Result<Output> {
    kit.run(&mut kit.command(terms, kit.folder.join("gpool-conformance")))
}

fn summary(output: &Output) -> anyhow::Result<Verdict> {
    let (passed, others): (Vec<_>, Vec<_>) =
        output.stdout.lines().partition(|line| line.starts_with("ok"));
    ensure!(output.status == Some(0), "{}", others.join("; "));
    Ok(Verdict::Passed(format!("{} of {} hold", passed.len(), passed.len() + others.len())))
}

/// Prints the suite's lines, and gives them.
pub fn conformance(kit: &Kit) -> Vec<String> {
    let mut lines = Vec::new();
    kit.check("what gpool assumes", || {
        let output = suite(kit, None)?;
        lines.extend(
            output.stdout.lines().inspect(|line| println!("      {line}")).map(String::from),
        );
        summary(&output)
    });
    lines
}

pub fn conformance_through_the_shim(kit: &Kit) -> anyhow::Result<Verdict> {
    summary(&suite(kit, Some(""))?)
}

pub fn runtime(kit: &Kit, library: &str) -> anyhow::Result<Verdict> {
    let probe = |terms| {
        kit.run(
            kit.command(terms, env::current_exe()?)
                .arg(RUNTIME_PROBE)
                .arg(kit.folder.join(library)),
        )
    };
    if let Err(error) = probe(None)?.text() {
        return Ok(Verdict::Skipped(format!(
            "it does not accept this driver without the shim either ({error})"
        )));
    }
    let output = probe(Some("--memory 2G"))?;
    let seen = output.text()?;
    ensure!(
        seen == "2048 2",
        "under a limit of 2 GiB, the card's MiB and the error for 3 GiB were {seen}"
    );
    Ok(Verdict::Passed("yes, and it is held to its limit".into()))
}

/// Prints the card's size in MiB, and the runtime's answer to an allocation of 3 GiB.
pub fn probe_runtime(library: &str) -> anyhow::Result<()> {
    let (mut free, mut total, mut pointer) = (0usize, 0usize, 0usize);
    // SAFETY: this is NVIDIA's runtime, whose functions have these signatures. It is never unloaded.
    unsafe {
        let runtime = Box::leak(Box::new(Library::new(library)?));
        let info = runtime
            .get::<unsafe extern "C" fn(&mut usize, &mut usize) -> c_int>(b"cudaMemGetInfo")?;
        let malloc =
            runtime.get::<unsafe extern "C" fn(&mut usize, usize) -> c_int>(b"cudaMalloc")?;
        let status = info(&mut free, &mut total);
        ensure!(status == 0, "error {status}");
        println!("{} {}", total >> 20, malloc(&mut pointer, 3 << 30));
    }
    Ok(())
}

/// Times short kernels beside a neighbour that never yields. The long intervals hold its turns. Both
/// have turns of one length, so what is left of an absence is two switches.
pub fn turns(kit: &Kit) -> anyhow::Result<Verdict> {
    let (progress, writer) = std::io::pipe()?;
    let _neighbour =
        kit.start(kit.gpoolctl(None, "burn --kernel 20ms --for 20s --progress").stdout(writer))?;
    BufReader::new(&progress).lines().next().context("the neighbour did not start")??;

    let burner = Burner::open()?;
    let (mut own, mut away, mut absences) = (0.0, 0.0, 0.0);
    for _ in 0..10 {
        let intervals = burner.intervals(Duration::from_micros(100), 400)?;
        let mut sorted = intervals.clone();
        sorted.sort();
        let usual = sorted[sorted.len() / 2];
        let is_long = |interval: &Duration| *interval > 2 * usual;
        let Some((first, last)) =
            intervals.iter().position(is_long).zip(intervals.iter().rposition(is_long))
        else {
            continue;
        };
        let whole_turns = &intervals[first + 1..=last];
        own += usual.as_secs_f64() * whole_turns.len() as f64;
        away += whole_turns
            .iter()
            .map(|interval| interval.as_secs_f64() - usual.as_secs_f64())
            .sum::<f64>();
        absences += whole_turns.iter().filter(|interval| is_long(interval)).count() as f64;
    }
    ensure!(absences > 0.0, "the two contexts were not seen to take turns");
    let (turn, switch) = (own / absences, (away - own) / absences / 2.0);
    Ok(Verdict::Passed(format!(
        "turns of {:.1} ms, switches of {:.0} µs",
        turn * 1e3,
        switch * 1e6
    )))
}
