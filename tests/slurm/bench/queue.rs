//! The queues. They were fixed before anything was measured, and are the same for every set-up.

use std::time::Duration;

pub const GPUS: f64 = 2.0;
const SEED: u64 = 1;
/// A job alone takes from half of this to one and a half times it.
const MEAN_SECONDS: f64 = 6.0;

#[derive(Clone, Copy)]
pub struct Kind {
    pub name: &'static str,
    /// The part of a whole GPU that each of its processes keeps busy.
    busy: f64,
    load: &'static str,
    memory: &'static str,
}

const NOTEBOOK: Kind = Kind {
    name: "notebook",
    busy: 0.05,
    load: "--kernel 1ms --burst 10 --gap 190ms",
    memory: "1G",
};
const TRAINING: Kind = Kind {
    name: "training",
    busy: 0.35,
    load: "--kernel 500us --burst 70 --gap 65ms",
    memory: "3G",
};
const INFERENCE: Kind = Kind {
    name: "inference",
    busy: 0.1,
    load: "--kernel 200us --burst 10 --gap 18ms",
    memory: "2G",
};
const SATURATING: Kind =
    Kind { name: "saturating", busy: 0.5, load: "--kernel 500us --processes 2", memory: "1500M" };
/// It takes most of whatever card it sees, as JAX and vLLM do.
const GREEDY: Kind = Kind { memory: "80%", ..INFERENCE };

/// 25% busy on whole GPUs.
const CAMPUS: &[(Kind, usize)] = &[(NOTEBOOK, 7), (TRAINING, 6), (INFERENCE, 5), (SATURATING, 2)];

/// A name, how many jobs of each kind, and how many GPUs' worth arrive for each GPU.
pub type Queue = (&'static str, &'static [(Kind, usize)], f64);

pub const QUEUES: [Queue; 5] = [
    ("light", CAMPUS, 0.7),
    ("medium", CAMPUS, 1.2),
    ("heavy", CAMPUS, 2.5),
    ("greedy", &[(NOTEBOOK, 7), (TRAINING, 6), (GREEDY, 5), (SATURATING, 2)], 2.5),
    ("saturating", &[(SATURATING, 12)], 2.5),
];

pub struct Job {
    pub kind: Kind,
    pub arrives: Duration,
    seconds: f64,
}

impl Job {
    /// It prints the time before and after its work.
    pub fn script(&self) -> String {
        let Kind { busy, load, memory, .. } = self.kind;
        let work = (1e3 * self.seconds * busy) as u64;
        format!(
            "trap 'date +ended=%s.%N' EXIT\ndate +began=%s.%N\n\
             srun --gres=gpu:1 gpoolctl burn {load} --allocate {memory} --work {work}ms --progress"
        )
    }
}

/// Arrivals are a Poisson process, scaled so that the load is exact.
pub fn jobs((_, mix, load): Queue) -> Vec<Job> {
    let mut random = fastrand::Rng::with_seed(SEED);
    let mut kinds: Vec<_> = mix.iter().flat_map(|(kind, count)| vec![*kind; *count]).collect();
    random.shuffle(&mut kinds);
    let draws: Vec<_> = kinds
        .iter()
        .map(|_| (MEAN_SECONDS * (0.5 + random.f64()), -(1.0 - random.f64()).ln()))
        .collect();
    let (work, gaps) =
        draws.iter().fold((0.0, 0.0), |all, (seconds, gap)| (all.0 + seconds, all.1 + gap));
    let mut clock = 0.0;
    let job = |(kind, (seconds, gap)): (Kind, (f64, f64))| {
        let arrives = Duration::from_secs_f64(clock);
        clock += gap * work / (gaps * load * GPUS);
        Job { kind, arrives, seconds }
    };
    kinds.into_iter().zip(draws).map(job).collect()
}
