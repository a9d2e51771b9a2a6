//! The benchmark. Loads run as real processes, and are judged by their own events: the figures owe
//! nothing to gpool's measurements, and mean the same on a real GPU.

mod catalogue;
mod costs;
mod ideal;
mod peer;
mod recorded;
pub mod report;
mod response;
mod rig;
mod sharing;
mod trace;
mod workloads;

use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;

use self::catalogue::Mix;
pub use self::peer::Peer;
use self::report::{Figure, Section, Spread};
use self::rig::{Gpu, Rig, Tool};
use self::workloads::Workloads;
pub use self::workloads::{WorkloadArgs, factor};
use crate::private_daemon::Home;
use crate::render::printable;

#[derive(Clone, Copy, PartialEq, Eq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Part {
    /// Six mixes of saturating and bursty jobs
    Mixes,
    /// The saturating mixes through graphs, the default stream, 8 streams and 8 processes
    Routes,
    /// Jobs that try for more than their share
    Tricks,
    /// Caps from 5% to 95%
    Caps,
    /// One job, with kernels of 5 µs to 50 ms
    Alone,
    /// Interactive and background jobs
    Priorities,
    /// How soon a change of share takes effect
    Change,
    /// The shim's own time in a launch, on a driver that does nothing
    Launch,
    /// The daemon's and a waiting job's CPU time, with up to 640 jobs. Always simulated
    Cost,
    /// The six mixes with other turns and switches. Always simulated
    Sweep,
    /// The recorded workloads, which `--trace` asks for
    #[value(skip)]
    Traces,
    /// All of these
    All,
}

pub struct Bench {
    pub home: Home,
    /// The UUID of the real GPU, if there is one to use.
    pub real: Option<String>,
    pub peers: Vec<Peer>,
    pub workloads: Workloads,
    /// Only the mixes whose names start with one of these, if there are any.
    pub only: Vec<String>,
    pub blocks: u32,
    pub warm_up: Duration,
    pub time: Duration,
    pub repeats: u32,
}

type Take = dyn Fn(&Bench, Tool<'_>) -> anyhow::Result<Vec<f64>>;

/// One measurement, to be repeated.
struct Probe {
    measure: String,
    take: Box<Take>,
    /// The name and the unit of each value that `take` gives.
    values: &'static [(&'static str, &'static str)],
    tools: Tools,
    always_simulated: bool,
}

/// Those for which a measurement means something.
#[derive(Clone, Copy)]
enum Tools {
    All,
    /// gpool and the peers.
    Shims,
    Gpool,
}

impl Bench {
    /// Hands over each part's results as soon as it has them.
    pub fn run(
        &self,
        parts: &[Part],
        started: impl FnOnce() -> std::io::Result<()>,
        mut finished: impl FnMut(Section) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let plans: Vec<_> =
            parts.iter().map(|part| (*part, self.mixes(*part), self.probes(*part))).collect();
        let trials = |(_, mixes, probes): &(Part, Vec<Mix>, Vec<Probe>)| {
            let probes = probes.iter().map(|probe| self.tools_of(probe).len());
            mixes.len() * self.tools().len() + probes.sum::<usize>()
        };
        let recorded = recorded::Plan::new(self)?;
        let trials = plans.iter().map(trials).sum::<usize>() + recorded.trials(self.tools().len());
        let trials = trials as u64 * u64::from(self.repeats);
        anyhow::ensure!(
            trials > 0,
            "no mix of these parts starts with {}. Leave --only out to see them all",
            self.only.join(" or ")
        );
        started()?;
        let bar = ProgressBar::new(trials)
            .with_style(ProgressStyle::with_template("{bar:30} {pos}/{len}, {eta} left: {msg}")?);

        for (part, mixes, probes) in plans {
            let mixes = mixes.iter().map(|mix| sharing::measure(self, mix, &bar));
            let mixes = mixes.collect::<Result<_, _>>()?;
            let mut figures = Vec::new();
            for probe in &probes {
                figures.extend(self.figures(probe, &bar)?);
            }
            let recorded = (part == Part::Traces && !recorded.is_empty())
                .then(|| recorded.measure(self, &bar))
                .transpose()?;
            bar.suspend(|| finished(Section { part, mixes, figures, recorded }))?;
        }
        bar.finish_and_clear();
        Ok(())
    }

    fn mixes(&self, part: Part) -> Vec<Mix> {
        catalogue::mixes(part).into_iter().filter(|mix| self.is_chosen(&mix.name)).collect()
    }

    fn probes(&self, part: Part) -> Vec<Probe> {
        let probes = match part {
            Part::Priorities => vec![response::latency()],
            Part::Change => vec![response::change()],
            Part::Launch => costs::launch(),
            Part::Cost => costs::processor(),
            _ => Vec::new(),
        };
        probes.into_iter().filter(|probe| self.is_chosen(&probe.measure)).collect()
    }

    fn is_chosen(&self, name: &str) -> bool {
        self.only.is_empty() || self.only.iter().any(|start| name.starts_with(start))
    }

    /// The driver alone is first, as the baseline.
    fn tools(&self) -> Vec<Tool<'_>> {
        [Tool::Driver, Tool::Gpool].into_iter().chain(self.peers.iter().map(Tool::Peer)).collect()
    }

    fn tools_of(&self, probe: &Probe) -> Vec<Tool<'_>> {
        match probe.tools {
            Tools::All => self.tools(),
            Tools::Shims => self.tools().split_off(1),
            Tools::Gpool => vec![Tool::Gpool],
        }
    }

    /// The real GPU, or else the usual simulated one.
    fn gpu(&self) -> Gpu {
        self.real.clone().map_or_else(|| Gpu::Simulated(Default::default()), Gpu::Real)
    }

    fn rig<'a>(&'a self, gpu: Gpu, tool: Tool<'a>) -> anyhow::Result<Rig<'a>> {
        Rig::new(self, gpu, tool)
    }

    /// Each tool's results. The tools take turns, so that a drift in the machine falls on all alike.
    fn repeat<'a, T>(
        &self,
        name: &str,
        tools: &[Tool<'a>],
        bar: &ProgressBar,
        trial: impl Fn(Tool<'a>) -> anyhow::Result<T>,
    ) -> anyhow::Result<Vec<(String, Vec<T>)>> {
        let mut results: Vec<_> = tools.iter().map(|tool| (tool.to_string(), Vec::new())).collect();
        for _ in 0..self.repeats {
            for (tool, (_, results)) in tools.iter().zip(&mut results) {
                let label = printable(&format!("{name}, {tool}"));
                bar.set_message(label.clone());
                results.push(trial(*tool).map_err(|error| error.context(label))?);
                bar.inc(1);
            }
        }
        Ok(results)
    }

    fn figures(&self, probe: &Probe, bar: &ProgressBar) -> anyhow::Result<Vec<Figure>> {
        let results = self
            .repeat(&probe.measure, &self.tools_of(probe), bar, |tool| (probe.take)(self, tool))?;
        let figures = results.iter().flat_map(|(tool, repeats)| {
            probe.values.iter().enumerate().map(|(index, (value, unit))| Figure {
                measure: format!("{}: {value}", probe.measure),
                tool: tool.clone(),
                simulated: probe.always_simulated || self.real.is_none(),
                value: Spread::of(repeats.iter().map(|values| values[index])),
                unit,
            })
        });
        Ok(figures.collect())
    }
}
