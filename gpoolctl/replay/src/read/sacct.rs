//! What `sacct --parsable2` prints. A job's row has its times and GPUs, and its steps' rows its usage.

use anyhow::Context;
use rustc_hash::FxHashMap;

use super::{Job, Kind, NEVER_STARTED, NO_GPU, NOT_ENDED, Part, SACCT, Trace, values};
use gpool_table::{Column, Row, Table};

pub const COLUMNS: [&str; 8] =
    ["JobID", "JobIDRaw", "Submit", "Start", "End", "Elapsed", "AllocTRES", "ReqTRES"];

struct Columns<'a> {
    id: Column<'a>,
    submit: Column<'a>,
    eligible: Option<Column<'a>>,
    start: Column<'a>,
    end: Option<Column<'a>>,
    elapsed: Option<Column<'a>>,
    seconds: Option<Column<'a>>,
    tres: Column<'a>,
    usage: Vec<Column<'a>>,
}

/// What the rows with one job id have said.
#[derive(Default)]
struct Seen {
    /// The most that any step used.
    usage: Usage,
    /// A requeued job has a row for each run. These are places in the trace.
    runs: Vec<usize>,
}

#[derive(Clone, Copy, Default)]
struct Usage {
    percent: Option<f64>,
    memory: Option<f64>,
}

pub fn read(table: Table<'_>) -> anyhow::Result<Trace> {
    let columns =
        Columns::of(&table).map_err(|why| anyhow::anyhow!("{why}. Make the file with: {SACCT}"))?;
    let (mut trace, mut seen) = (Trace::new(Kind::Slurm), FxHashMap::<String, Seen>::default());
    table.for_each(|row| {
        let id = row.get(columns.id, |id| {
            Some(id).filter(|id| id.starts_with(|c: char| c.is_ascii_digit())).ok_or("a job id")
        })?;
        let (id, is_step) = id.split_once('.').map_or((id, false), |(job, _)| (job, true));
        let seen = seen.entry(id.into()).or_default();
        for column in &columns.usage {
            seen.usage = seen.usage.or_more(row.get(*column, usage)?);
        }
        if !is_step {
            let is_known = |job: &Job| seen.runs.iter().any(|run| trace.jobs[*run] == *job);
            let job = columns
                .job(row)?
                .and_then(|job| if is_known(&job) { Err("were listed again") } else { Ok(job) });
            let place = trace.jobs.len();
            trace.add(job);
            seen.runs.extend(place..trace.jobs.len());
        }
        Ok(())
    })?;

    // Slurm records zeros where it could not ask the driver, and a job that used a GPU held memory.
    for Seen { usage, runs } in
        seen.into_values().filter(|it| it.usage.memory != Some(0.0) || it.usage.percent > Some(0.0))
    {
        for run in runs {
            trace.jobs[run].busy = usage.percent.map(|percent| percent / 100.0);
            trace.jobs[run].memory = usage.memory.filter(|bytes| *bytes > 0.0);
        }
    }
    Ok(trace)
}

impl<'a> Columns<'a> {
    fn of(table: &'a Table<'_>) -> anyhow::Result<Self> {
        table.require(&["End", "Elapsed", "ElapsedRaw"])?;
        let usage = ["TRESUsageInTot", "TRESUsageInMax", "TRESUsageInAve"];
        Ok(Self {
            id: table.require(&["JobID", "JobIDRaw"])?,
            submit: table.require(&["Submit"])?,
            eligible: table.column("Eligible"),
            start: table.require(&["Start"])?,
            end: table.column("End"),
            elapsed: table.column("Elapsed"),
            seconds: table.column("ElapsedRaw"),
            tres: table.require(&["AllocTRES", "ReqTRES"])?,
            usage: usage.iter().filter_map(|name| table.column(name)).collect(),
        })
    }

    fn job(&self, row: &Row<'_>) -> anyhow::Result<Result<Job, &'static str>> {
        let Some(start) = row.get(self.start, time)? else { return Ok(Err(NEVER_STARTED)) };
        let (gpus, shards) = row.get(self.tres, gpus_and_shards)?;
        if gpus == 0 && shards == 0 {
            return Ok(Err(NO_GPU));
        }
        let end = row.find(self.end, time)?;
        // Unlike the clock, these leave out suspensions and the changes to and from summer time.
        let elapsed =
            row.find(self.seconds, values::number)?.or(row.find(self.elapsed, values::elapsed)?);
        let ran =
            elapsed.or(end.map(|end| end - start)).filter(|_| end.is_some() || self.end.is_none());
        let Some(ran) = ran else { return Ok(Err(NOT_ENDED)) };
        // Until it is eligible, a job waits for a dependency or a hold, and not for a GPU.
        let arrived = row.find(self.eligible, time)?.or(row.get(self.submit, time)?);
        let arrived = arrived.context("the job has a Start and no Submit")?.min(start);
        let part = (gpus == 0).then_some(Part::Shards(shards));
        Ok(Ok(Job {
            arrived,
            waited: start - arrived,
            ran,
            gpus: gpus.max(1),
            part,
            ..Job::default()
        }))
    }
}

impl Usage {
    fn or_more(self, other: Self) -> Self {
        let larger = |a, b| if b > a { b } else { a };
        Self {
            percent: larger(self.percent, other.percent),
            memory: larger(self.memory, other.memory),
        }
    }
}

/// No cluster ran in the first day of 1970.
fn time(cell: &str) -> Result<Option<f64>, &'static str> {
    match values::time(cell)? {
        Some(30_000.0..80_000.0) => {
            Err("a time, but looks like a spreadsheet's count of days. Use sacct's own file")
        }
        time => Ok(time),
    }
}

/// The GRES in a list such as `cpu=4,gres/gpu:a100=1,gres/gpu=1`, each with its amount.
fn gres(list: &str) -> impl Iterator<Item = Result<(&str, f64), &'static str>> {
    let items = list.split(',').map(str::trim).filter(|_| !values::is_unknown(list));
    let read = |item| {
        let wrong = "a list of TRES, such as cpu=4,gres/gpu=1";
        let Some((name, amount)) = str::split_once(item, '=') else { return Some(Err(wrong)) };
        let name = name.strip_prefix("gres/")?;
        Some(values::amount(amount).map(|amount| (name, amount)).ok_or(wrong))
    };
    items.filter_map(read)
}

/// A type is counted both by itself and in the total, where the site tracks both.
fn gpus_and_shards(list: &str) -> Result<(u32, u32), &'static str> {
    let mut counts = [[0.0_f64; 2]; 2];
    for item in gres(list) {
        let (name, amount) = item?;
        let (name, is_typed) = name.split_once(':').map_or((name, false), |(name, _)| (name, true));
        if let Some(kind) = ["gpu", "shard"].iter().position(|it| *it == name) {
            counts[kind][usize::from(is_typed)] += amount;
        }
    }
    Ok(counts.map(|[total, typed]| total.max(typed) as u32).into())
}

fn usage(list: &str) -> Result<Usage, &'static str> {
    gres(list).try_fold(Usage::default(), |usage, item| {
        Ok(match item? {
            ("gpuutil", percent) => Usage { percent: Some(percent), ..usage },
            ("gpumem", bytes) => Usage { memory: Some(bytes), ..usage },
            _ => usage,
        })
    })
}
