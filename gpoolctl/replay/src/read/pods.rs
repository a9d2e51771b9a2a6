//! A list of pods, in the columns of Alibaba's cluster-trace-gpu-v2023.

use super::{Job, Kind, NEVER_STARTED, NO_GPU, NOT_ENDED, Part, Trace, values};
use gpool_table::Table;

pub const COLUMNS: [&str; 5] =
    ["num_gpu", "gpu_milli", "creation_time", "scheduled_time", "deletion_time"];

pub fn read(table: Table<'_>) -> anyhow::Result<Trace> {
    let [gpus, milli, created, scheduled, deleted] = COLUMNS.map(|name| table.require(&[name]));
    let (gpus, milli, created, scheduled, deleted) =
        (gpus?, milli?, created?, scheduled?, deleted?);
    let mut trace = Trace::new(Kind::Pods);
    table.for_each(|row| {
        let gpus = row.get(gpus, |cell| values::count(cell)?.ok_or("a number of GPUs"))?;
        let part =
            row.get(milli, thousandths)?.filter(|milli| gpus == 1 && (1..1000).contains(milli));
        let arrived = row.get(created, |cell| values::time(cell)?.ok_or("a time"))?;
        trace.add(match (row.get(scheduled, values::time)?, row.get(deleted, values::time)?) {
            _ if gpus == 0 => Err(NO_GPU),
            (None, _) => Err(NEVER_STARTED),
            (_, None) => Err(NOT_ENDED),
            (Some(start), Some(end)) => Ok(Job {
                arrived,
                waited: (start - arrived).max(0.0),
                ran: end - start,
                gpus,
                part: part.map(Part::Thousandths),
                ..Job::default()
            }),
        });
        Ok(())
    })?;
    Ok(trace)
}

fn thousandths(cell: &str) -> Result<Option<u32>, &'static str> {
    values::count(cell).ok().filter(|it| *it <= Some(1000)).ok_or("a whole number from 0 to 1000")
}
