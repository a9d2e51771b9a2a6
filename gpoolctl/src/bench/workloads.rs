//! The traces that the user named, and the mixes to make of them.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use gpool_api::quantity::{Percent, Share};
use gpool_trace::Trace;

/// More mixes than this are not even listed.
const MOST_MIXES: usize = 1_000_000;

#[derive(clap::Args)]
#[command(next_help_heading = "Recorded workloads")]
#[command(group = clap::ArgGroup::new("many").requires("traces"))]
pub struct WorkloadArgs {
    /// Replay these launch traces together: PyTorch profiles (.json or .json.gz) or tables of calls
    /// (.csv). Those with no share divide the rest of the GPU equally
    #[arg(long = "trace", value_name = "FILE[=SHARE]", num_args = 1..)]
    traces: Vec<OsString>,
    /// Run every pair of the traces instead, at 50/50, 70/30 and 30/70
    #[arg(long, group = "many")]
    pairs: bool,
    /// Run every set of this many instead, with equal, falling and rising shares
    #[arg(long, value_name = "N", group = "many", value_parser = clap::value_parser!(u8).range(2..=8))]
    sets: Option<u8>,
    /// Run only this many of those mixes, chosen at random
    #[arg(long, value_name = "N", requires = "many", value_parser = clap::value_parser!(u32).range(1..))]
    sample: Option<u32>,
    /// The same seed chooses the same sample
    #[arg(long, value_name = "N", requires = "sample", default_value_t = 0)]
    seed: u64,
    /// Multiply the host's times by this. The profiler slows a host, so try 0.5 and 0.25 too
    #[arg(long, value_name = "FACTOR", requires = "traces", default_value = "1", value_parser = factor)]
    host_times: f64,
}

pub struct Workloads {
    pub traces: Vec<Workload>,
    pub mixes: Vec<Vec<Member>>,
    pub host_times: f64,
}

pub struct Workload {
    pub name: String,
    pub path: PathBuf,
    pub trace: Trace,
}

/// A job in a mix.
#[derive(Clone, Copy)]
pub struct Member {
    /// An index into [`Workloads::traces`].
    pub trace: usize,
    pub share: Share,
}

impl WorkloadArgs {
    pub fn read(&self) -> anyhow::Result<Workloads> {
        let (mut paths, mut jobs, mut stated) = (Vec::new(), Vec::new(), Vec::new());
        for text in &self.traces {
            let (path, share) = file_and_share(text)?;
            // A file that is named twice is two jobs, and is read and measured alone once.
            jobs.push(paths.iter().position(|known| *known == path).unwrap_or_else(|| {
                paths.push(path);
                paths.len() - 1
            }));
            stated.push(share);
        }
        let mut mixes = match self.sets.or(self.pairs.then_some(2)) {
            Some(size) => {
                ensure!(
                    stated.iter().all(Option::is_none),
                    "--pairs and --sets choose the shares, so name the files without any"
                );
                every_mix(&jobs, size.into())?
            }
            None if jobs.is_empty() => Vec::new(),
            None => vec![members(&jobs, &shares(&stated)?)],
        };
        if let Some(count) = self.sample {
            fastrand::Rng::with_seed(self.seed).shuffle(&mut mixes);
            mixes.truncate(count as usize);
        }

        let workload = |path: &&Path| {
            let is_ambiguous = paths.iter().filter(|other| stem(other) == stem(path)).count() > 1;
            let name = if is_ambiguous { path.to_string_lossy().into() } else { stem(path) };
            let trace = Trace::read(path)?.with_host_times(self.host_times);
            ensure!(
                trace.calls.iter().all(|call| call.host <= gpool_trace::MAX_TIME),
                "with these --host-times, a call in {path:?} takes over 60 s"
            );
            Ok(Workload { name, path: path.into(), trace })
        };
        let traces = paths.iter().map(workload).collect::<anyhow::Result<_>>()?;
        Ok(Workloads { traces, mixes, host_times: self.host_times })
    }
}

impl Workloads {
    pub fn name_of(&self, mix: &[Member]) -> String {
        let job = |job: &Member| format!("{} {}", self.traces[job.trace].name, job.share);
        mix.iter().map(job).collect::<Vec<_>>().join(", ")
    }
}

pub fn factor(text: &str) -> Result<f64, String> {
    let factor = text.parse().ok().filter(|factor| (0.0..=100.0).contains(factor));
    factor.ok_or("write a number from 0 to 100, such as 0.5".into())
}

/// A name can have `=` in it, so the text is split only if it is not itself a file's name.
fn file_and_share(text: &OsStr) -> anyhow::Result<(&Path, Option<Share>)> {
    let (whole, bytes) = (Path::new(text), text.as_bytes());
    let Some(at) = bytes.iter().rposition(|byte| *byte == b'=').filter(|_| !whole.exists()) else {
        return Ok((whole, None));
    };
    let (path, share) =
        (Path::new(OsStr::from_bytes(&bytes[..at])), String::from_utf8_lossy(&bytes[at + 1..]));
    match share.parse() {
        Err(_) if !path.exists() => Ok((whole, None)),
        parsed => {
            Ok((path, Some(parsed.with_context(|| format!("the share of {path:?} is {share:?}"))?)))
        }
    }
}

/// The stated shares, with the rest of the GPU divided equally among the other jobs.
fn shares(stated: &[Option<Share>]) -> anyhow::Result<Vec<Share>> {
    let taken: u64 = stated.iter().flatten().map(|share| u64::from(share.millionths())).sum();
    let taken = taken as f64 / f64::from(Share::ALL.millionths());
    ensure!(
        taken <= 1.0,
        "the shares add up to {}%, and one GPU has only 100%",
        (taken * 1e6).round() / 1e4
    );
    let others = stated.iter().filter(|share| share.is_none()).count();
    let each = (1.0 - taken) / others.max(1) as f64;
    ensure!(
        others == 0 || Share::from_fraction(each).is_ok(),
        "the shares add up to {}, which leaves too little for the traces that have none",
        Percent(taken)
    );
    Ok(stated.iter().map(|share| share.unwrap_or(Share::at_most(each))).collect())
}

/// Each set of `size` jobs, with equal, falling and rising shares.
fn every_mix(jobs: &[usize], size: usize) -> anyhow::Result<Vec<Vec<Member>>> {
    ensure!(
        jobs.len() >= size,
        "sets of {size} need {size} traces or more, and --trace names {}",
        jobs.len()
    );
    let rising: Vec<_> = if size == 2 { vec![3, 7] } else { (1..=size).collect() };
    let splits = [vec![1; size], rising.iter().copied().rev().collect(), rising].map(|weights| {
        let sum = weights.iter().sum::<usize>() as f64;
        weights.iter().map(|weight| Share::at_most(*weight as f64 / sum)).collect::<Vec<_>>()
    });
    let count: f64 =
        (0..size).map(|taken| (jobs.len() - taken) as f64 / (taken + 1) as f64).product();
    ensure!(
        count * splits.len() as f64 <= MOST_MIXES as f64,
        "that is over {MOST_MIXES} mixes. Name fewer traces"
    );
    let mixes = |set: Vec<usize>| splits.each_ref().map(|shares| members(&set, shares));
    Ok(sets(jobs, size).into_iter().flat_map(mixes).collect())
}

fn sets(jobs: &[usize], size: usize) -> Vec<Vec<usize>> {
    if size == 0 {
        return vec![Vec::new()];
    }
    let starting_at = |first: usize| {
        let rests = sets(&jobs[first + 1..], size - 1);
        rests.into_iter().map(move |rest| [vec![jobs[first]], rest].concat())
    };
    (0..=jobs.len() - size).flat_map(starting_at).collect()
}

fn members(jobs: &[usize], shares: &[Share]) -> Vec<Member> {
    jobs.iter().zip(shares).map(|(&trace, &share)| Member { trace, share }).collect()
}

/// A file's name without the endings that say its form.
fn stem(path: &Path) -> String {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let strip = |name, ending| {
        str::strip_suffix(name, ending).filter(|rest| !rest.is_empty()).unwrap_or(name)
    };
    [".gz", ".json", ".csv", ".pt.trace"].into_iter().fold(&*name, strip).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn jobs_with_no_share_divide_the_rest() {
        let shares = |stated: &[&str]| {
            let shares = shares(&stated.iter().map(|text| text.parse().ok()).collect::<Vec<_>>());
            shares.map(|shares| shares.iter().map(Share::to_string).collect::<Vec<_>>().join(" "))
        };
        assert_eq!(shares(&["1/4", "", ""]).unwrap(), "25% 37.5% 37.5%");
        assert_eq!(shares(&["0.1", "0.2", "0.7"]).unwrap(), "10% 20% 70%");
        assert!(shares(&["70%", "30.01%"]).unwrap_err().to_string().contains("100.01%"));
        assert!(shares(&["100%", ""]).unwrap_err().to_string().contains("too little"));
    }

    #[test]
    fn every_set_has_three_splits() {
        let jobs: Vec<_> = (0..11).collect();
        let percents =
            |mix: &Vec<Member>| mix.iter().map(|job| job.share.of(100)).collect::<Vec<_>>();
        let [pairs, fours] = [2, 4].map(|size| every_mix(&jobs, size).unwrap());
        assert_eq!((pairs.len(), fours.len()), (165, 990));
        assert_eq!(
            pairs[..3].iter().map(percents).collect::<Vec<_>>(),
            [[50, 50], [70, 30], [30, 70]]
        );
        assert_eq!(percents(&fours[1]), [40, 30, 20, 10]);
        assert!(every_mix(&jobs[..3], 4).is_err() && every_mix(&[0; 100], 8).is_err());
    }
}
