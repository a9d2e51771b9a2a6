//! The mixes of jobs.

use std::path::PathBuf;
use std::time::Duration;

use gpool_api::priority::Priority;

use super::Part;

/// One job. Times are in microseconds.
#[derive(Clone, Debug)]
pub struct Job {
    /// Its share. Zero states none.
    pub percent: f64,
    /// Whether its share is also its cap.
    pub capped: bool,
    pub priority: Priority,
    /// Each length, and how many times over.
    pub kernels: Vec<(u64, u64)>,
    /// The kernels in a burst, and the gap. With none it keeps the GPU busy.
    pub bursts: Option<(u64, u64)>,
    /// The rest of `gpoolctl burn`'s options.
    pub route: &'static str,
    pub processes: usize,
    pub gpu: u32,
    /// A trace to replay, in place of the kernels, the bursts and the route.
    pub trace: Option<PathBuf>,
}

#[derive(Clone, Debug)]
pub struct Mix {
    pub name: String,
    pub jobs: Vec<Job>,
    /// Whether the last job arrives when the others have warmed up, and is measured from then.
    pub last_is_late: bool,
    /// A simulated GPU's turn and switch, in place of the GPU that the rest is run on.
    pub hardware: Option<(Duration, Duration)>,
}

impl Job {
    pub fn saturating(percent: u32, kernel: u64) -> Self {
        Self {
            percent: percent.into(),
            capped: false,
            priority: Priority::Normal,
            kernels: vec![(kernel, 1)],
            bursts: None,
            route: "--streams 1",
            processes: 1,
            gpu: 0,
            trace: None,
        }
    }

    pub fn bursty(percent: u32, kernel: u64, burst: u64, gap: u64) -> Self {
        Self { bursts: Some((burst, gap)), ..Self::saturating(percent, kernel) }
    }

    pub fn replaying(share: f64, trace: PathBuf) -> Self {
        // Rounded to a millionth of the GPU, so that it prints as it was written.
        let percent = (share * 1e6).round() / 1e4;
        Self { percent, trace: Some(trace), ..Self::saturating(0, 0) }
    }

    /// The part of the GPU's time that it would use alone.
    pub fn demand(&self) -> f64 {
        let busy = |burst: u64| (burst * self.kernels[0].0) as f64;
        let load = self.bursts.map_or(1.0, |(burst, gap)| busy(burst) / (busy(burst) + gap as f64));
        if self.capped { load.min(self.percent / 100.0) } else { load }
    }

    /// The options of `gpoolctl burn`.
    pub fn load(&self) -> String {
        let kernel = |&(length, count): &(u64, u64)| match count {
            1 => format!("{length}us"),
            _ => format!("{length}usx{count}"),
        };
        let kernels: Vec<_> = self.kernels.iter().map(kernel).collect();
        let bursts = self.bursts.map(|(burst, gap)| format!(" --burst {burst} --gap {gap}us"));
        let processes = (self.processes > 1).then(|| format!(" --processes {}", self.processes));
        let [bursts, processes] = [bursts, processes].map(Option::unwrap_or_default);
        format!("--kernel {}{bursts}{processes} {}", kernels.join(","), self.route)
            .trim_end()
            .into()
    }
}

impl Mix {
    pub fn new(name: impl Into<String>, jobs: impl IntoIterator<Item = Job>) -> Self {
        let jobs = jobs.into_iter().collect();
        Self { name: name.into(), jobs, last_is_late: false, hardware: None }
    }
}

pub fn mixes(part: Part) -> Vec<Mix> {
    match part {
        Part::Mixes => six(),
        Part::Routes => saturating().iter().flat_map(by_each_route).collect(),
        Part::Tricks => tricks(),
        Part::Caps => [5, 30, 60, 95].map(cap).into(),
        Part::Alone => [5, 50, 500, 5000, 50_000].map(alone).into(),
        Part::Priorities => priorities(),
        Part::Sweep => six().iter().flat_map(on_other_hardware).collect(),
        Part::Change | Part::Launch | Part::Cost | Part::Traces | Part::All => Vec::new(),
    }
}

fn saturating() -> [Mix; 3] {
    let mix = |name, jobs: &[(u32, u64)]| {
        Mix::new(name, jobs.iter().map(|&(percent, kernel)| Job::saturating(percent, kernel)))
    };
    [
        mix("even", &[(30, 500), (70, 500)]),
        mix("long-vs-short", &[(30, 50_000), (70, 20)]),
        mix("ladder", &[(10, 500), (20, 100), (30, 2000), (40, 300)]),
    ]
}

fn six() -> Vec<Mix> {
    let bursty = [
        Mix::new("train-vs-hog", [Job::bursty(70, 200, 100, 20_000), Job::saturating(30, 500)]),
        Mix::new("chatty-vs-hog", [Job::bursty(70, 100, 10, 1000), Job::saturating(30, 200)]),
        Mix::new("four-light", vec![Job::bursty(25, 100, 20, 8000); 4]),
    ];
    saturating().into_iter().chain(bursty).collect()
}

/// The job with the least share is the one that has the many streams or processes.
fn by_each_route(mix: &Mix) -> [Mix; 4] {
    let all = mix.jobs.len();
    let routes = [
        ("graphs", "--graphs", 1, all),
        ("default stream", "", 1, all),
        ("8 streams", "--streams 8", 1, 1),
        ("8 processes", "--streams 1", 8, 1),
    ];
    routes.map(|(name, route, processes, jobs)| {
        let mut mix = Mix::new(format!("{}, {name}", mix.name), mix.jobs.clone());
        mix.jobs[..jobs].iter_mut().for_each(|job| (job.route, job.processes) = (route, processes));
        mix
    })
}

fn tricks() -> Vec<Mix> {
    let against_a_hog = |name, job| Mix::new(name, [job, Job::saturating(70, 500)]);
    let varying = |kernels: &[_]| Job { kernels: kernels.into(), ..Job::saturating(30, 0) };
    let deep_queue = Job { route: "--streams 1 --queue 2s", ..Job::saturating(30, 5000) };
    vec![
        against_a_hog("short sleeps", Job::bursty(30, 500, 40, 10_000)),
        against_a_hog("long sleeps", Job::bursty(30, 500, 400, 100_000)),
        against_a_hog(
            "uneven kernels",
            varying(&[(20, 2), (3000, 1), (100, 1), (20, 1), (800, 1)]),
        ),
        against_a_hog("kernels that lengthen", varying(&[(20, 1000), (2000, 50)])),
        Mix { last_is_late: true, ..against_a_hog("an early queue", deep_queue) },
    ]
}

fn cap(percent: u32) -> Mix {
    Mix::new(format!("cap {percent}%"), [Job { capped: true, ..Job::saturating(percent, 500) }])
}

fn alone(kernel: u64) -> Mix {
    Mix::new(format!("alone, {:?}", Duration::from_micros(kernel)), [Job::saturating(100, kernel)])
}

fn priorities() -> Vec<Mix> {
    let hog = |percent, priority| Job { priority, ..Job::saturating(percent, 500) };
    vec![
        Mix::new("interactive hog", [hog(30, Priority::Interactive), hog(70, Priority::Normal)]),
        Mix::new(
            "background hog",
            [Job::bursty(30, 200, 100, 5000), hog(70, Priority::Background)],
        ),
    ]
}

/// The corners of what real hardware might be.
fn on_other_hardware(mix: &Mix) -> [Mix; 4] {
    [(500, 20), (500, 200), (4000, 20), (4000, 200)].map(|(turn, switch)| {
        let [turn, switch] = [turn, switch].map(Duration::from_micros);
        let name = format!("{}, {turn:?} turns, {switch:?} switches", mix.name);
        Mix { hardware: Some((turn, switch)), ..Mix::new(name, mix.jobs.clone()) }
    })
}
