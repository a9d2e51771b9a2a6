//! From a file to the jobs that it records.

mod pods;
mod sacct;
mod values;

use std::collections::BTreeMap;

use anyhow::bail;

use gpool_table::Table;

/// The command that prints a trace.
pub const SACCT: &str = "sacct --allusers --parsable2 --starttime now-30days \
                         --format JobID,Submit,Eligible,Start,End,Elapsed,AllocTRES,TRESUsageInTot";

const NO_GPU: &str = "had no GPU";
const NEVER_STARTED: &str = "never started";
const NOT_ENDED: &str = "had not ended";
const BACKWARDS: &str = "ended before they started";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Slurm,
    Pods,
}

/// How much of one GPU a job asked for, where that was not all of it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Part {
    Shards(u32),
    Thousandths(u32),
}

/// Times are in seconds.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Job {
    pub arrived: f64,
    pub waited: f64,
    pub ran: f64,
    pub gpus: u32,
    pub part: Option<Part>,
    /// Over all its GPUs: 1 is one of them kept busy.
    pub busy: Option<f64>,
    /// In bytes, over all its GPUs.
    pub memory: Option<f64>,
}

pub struct Trace {
    pub kind: Kind,
    /// In order of arrival.
    pub jobs: Vec<Job>,
    pub left_out: BTreeMap<&'static str, usize>,
}

impl Trace {
    fn new(kind: Kind) -> Self {
        Self { kind, jobs: Vec::new(), left_out: BTreeMap::new() }
    }

    /// Takes a job, or the reason why a row is none.
    fn add(&mut self, job: Result<Job, &'static str>) {
        match job.and_then(|job| if job.ran < 0.0 { Err(BACKWARDS) } else { Ok(job) }) {
            Ok(job) => self.jobs.push(job),
            Err(why) => *self.left_out.entry(why).or_default() += 1,
        }
    }

    pub fn leave_out(&mut self, why: &'static str, is_out: impl Fn(&Job) -> bool) {
        let before = self.jobs.len();
        self.jobs.retain(|job| !is_out(job));
        self.left_out.extend(Some((why, before - self.jobs.len())).filter(|(_, count)| *count > 0));
    }
}

pub fn trace(file: &[u8]) -> anyhow::Result<Trace> {
    let (text, ..) = encoding_rs::UTF_8.decode(file);
    let mut trace = if let Some(table) = Table::find(&text, &pods::COLUMNS) {
        pods::read(table)?
    } else if let Some(table) = Table::find(&text, &sacct::COLUMNS) {
        sacct::read(table)?
    } else if file.starts_with(b"PK") || file.starts_with(b"\x1f\x8b") {
        bail!("it is a spreadsheet or an archive. Save it as CSV, or unpack it");
    } else {
        bail!(
            "no line near its top names the columns of a trace, with |, a comma, a semicolon or a tab \
             between them. Make one with: {SACCT}"
        );
    };
    trace.jobs.sort_by(|a, b| a.arrived.total_cmp(&b.arrived));
    Ok(trace)
}
