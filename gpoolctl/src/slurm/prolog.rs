//! From a job that Slurm is starting to a grant. This trusts the Prolog's environment, which is
//! slurmd's, and the controller's record.

use std::process::Command;
use std::time::SystemTime;

use anyhow::{Context, anyhow, ensure};
use gpool_api::asked::MARKS;
use gpool_api::priority::Priority;
use gpool_api::quantity::Share;
use gpool_config::{Config, Mode};
use gpool_wire::grant::{Grant, Slice};

use super::controller::Controller;
use super::folder::{Entry, Folder, Note};
use super::layout::{self, Seat};
use super::record::{Given, Record};
use super::{Cluster, number, variable, watch};
use crate::local;

pub fn run() -> anyhow::Result<()> {
    let job: u32 = number("SLURM_JOB_ID")?;
    // A job with no GPU costs the controller nothing.
    if variable("SLURM_JOB_GPUS").is_none() {
        return Ok(());
    }
    let (uid, controller) = (number("SLURM_JOB_UID")?, Controller::of_hook()?);
    let mut entry = pending(job, variable("SLURM_JOB_SLUID"), uid, controller);
    entry.grant.group = variable("SLURM_JOB_ACCOUNT");
    entry.grant.user = variable("SLURM_JOB_USER").unwrap_or(entry.grant.user);
    // First, so that the job is known however the rest goes.
    let folder = Folder::lock()?;
    folder.put(&entry).and_then(|()| folder.put_controller(&entry.note.controller))?;
    drop(folder);
    if !watch::is_running() {
        // Not waited for. Without systemd, the site runs `gpoolctl slurm watch` in its own way.
        let _ = Command::new("systemctl").args(["start", "--no-block", watch::UNIT]).spawn();
    }
    look_up(entry)
}

/// A grant with no GPU in it yet.
pub(super) fn pending(job: u32, sluid: Option<String>, uid: u32, controller: Controller) -> Entry {
    let grant = Grant {
        key: fastrand::u64(MARKS),
        id: job.to_string(),
        uid,
        user: uid.to_string(),
        started: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs(),
        slurm_ids: [job.to_string()].into_iter().chain(sluid).collect(),
        problem: Some("gpool's Prolog has not finished".into()),
        ..Grant::default()
    };
    Entry { grant, note: Note { job, controller, stderr: None } }
}

pub(super) fn look_up(entry: Entry) -> anyhow::Result<()> {
    let record = entry.note.controller.job(entry.note.job);
    complete(entry, record.and_then(|record| record.context("the controller has no such job")))
}

/// Fills a grant in from the controller's record, or notes in it why that cannot be done.
pub(super) fn complete(mut entry: Entry, record: anyhow::Result<Record>) -> anyhow::Result<()> {
    let filled = record.and_then(|record| fill(&mut entry, record));
    entry.grant.problem = filled.as_ref().err().map(|error| format!("{error:#}"));
    let folder = Folder::lock()?;
    if let Ok(uuids) = &filled {
        folder.put_gpus(uuids.iter().map(String::as_str))?;
    }
    match folder.has(&entry) {
        // It has only some other GRES, such as MPS.
        true if filled.is_ok() && entry.grant.slices.is_empty() => folder.remove(entry.note.job),
        true => folder.put(&entry)?,
        false => {}
    }
    filled.map(drop).with_context(|| format!("job {} has no share or limit yet", entry.grant.id))
}

/// Gives the UUIDs of all the GPUs that Slurm has here.
fn fill(Entry { grant, note }: &mut Entry, record: Record) -> anyhow::Result<Vec<String>> {
    // The daemon keeps its old settings while the file is wrong, and limits must hold meanwhile.
    let config = local::config().unwrap_or_default();
    grant.priority = Some(priority(&config, &record).to_string());
    grant.group = grant.group.take().or(record.account);
    (grant.id, note.stderr) = (record.id, record.stderr.map(Into::into));

    let node = &note.controller.node;
    let given =
        record.gpus.with_context(|| format!("the controller does not have it on {node}"))?;
    let gpus = local::gpus().map_err(|why| anyhow!("NVML does not list the GPUs: {why}"))?.gpus;
    let seats = layout::of(&Cluster::read(&note.controller.conf, Some(node.clone()))?, &gpus)?;
    grant.slices = given.iter().map(|it| slice(it, &seats, &config)).collect::<Result<_, _>>()?;
    grant.advice = grant.slices.iter().find_map(|Slice { shards, of, .. }| {
        Some(format!(
            "It has {} of the GPU's {of} shards. For more, ask Slurm for --gres=shard:N ({of} at most) \
             in place of a GPU",
            (*shards)?
        ))
    });
    Ok(seats.iter().map(|seat| seat.gpu.uuid.clone()).collect())
}

fn slice(given: &Given, seats: &[Seat<'_>], config: &Config) -> anyhow::Result<Slice> {
    let Given { index, shards, of } = *given;
    let seat =
        seats.get(index).with_context(|| format!("it has GPU {index}, which gres.conf lacks"))?;
    let of = of.unwrap_or(seat.shards);
    ensure!(
        shards <= Some(of),
        "it has more shards than gres.conf and slurm.conf give GPU {index}"
    );
    let slice = Slice { uuid: seat.gpu.uuid.clone(), shards, of, memory: None };
    let limit = Share::at_most(slice.fraction()).of(seat.gpu.usable(config));
    Ok(Slice {
        memory: (shards.is_some() && config.mode == Mode::Enforce).then_some(limit),
        ..slice
    })
}

/// A QOS comes before a partition. A job that seems to have several QOS gets the lowest.
fn priority(config: &Config, record: &Record) -> Priority {
    let by_partition =
        record.partition.as_ref().and_then(|it| config.slurm.partition_priority.get(it));
    let usual = by_partition.copied().unwrap_or_default();
    let by_qos = |qos| config.slurm.qos_priority.get(qos).copied().unwrap_or(usual);
    record.qos.iter().map(by_qos).min().unwrap_or(usual)
}
