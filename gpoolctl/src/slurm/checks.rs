//! `doctor`'s checks of a Slurm node.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, anyhow, bail, ensure};
use gpool_api::v1;
use gpool_wire::DEFAULT_SOCKET;
use gpool_wire::grant::{FOLDER, Grant};

use super::snippets::{self, FILTERS, HOOKS};
use super::{Cluster, conf, hostlist, layout, watch};
use crate::checks::Checks;
use crate::local;

const FIX: &str = "`gpoolctl slurm config` prints what to add";

/// On a machine with no Slurm there are none.
pub fn add(checks: &mut Checks, status: Option<&v1::Status>) -> io::Result<()> {
    let Some(path) = Cluster::find() else { return Ok(()) };
    let cluster = match Cluster::read(&path, super::variable("SLURMD_NODENAME")) {
        Ok(cluster) => cluster,
        Err(error) => return checks.skip("slurm", &format!("{error:#}")),
    };
    let has_shards = layout::on_node(&cluster, "shard").is_ok_and(|count| count > 0);
    if !has_shards && !HOOKS.iter().any(|(key, hook)| caller(&cluster, key, hook).is_some()) {
        return checks.skip(
            "slurm",
            &format!("{} has no shards and no hook of gpool's. {FIX}", cluster.node),
        );
    }
    checks.add("shards", shards(&cluster))?;
    checks.add("hooks", hooks(&cluster))?;
    checks.add("partitions", partitions(&cluster))?;
    match status {
        Some(status) => checks.add("slurm-jobs", jobs(status)),
        None => checks.skip("slurm-jobs", "gpoold does not answer"),
    }
}

fn shards(cluster: &Cluster) -> anyhow::Result<String> {
    let gpus = local::gpus()?.gpus;
    let seats = layout::of(cluster, &gpus)?;
    let (total, stated) =
        (seats.iter().map(|seat| seat.shards).sum::<u64>(), layout::on_node(cluster, "shard")?);
    ensure!(
        total == stated || cluster.node_line().is_none(),
        "gres.conf gives {} {total} shards, and slurm.conf {stated}. Make them agree",
        cluster.node
    );
    ensure!(
        total == 0 || cluster.slurm.lists("GresTypes", "shard"),
        "GresTypes lacks shard. {FIX}"
    );
    ensure!(
        total == 0 || !(layout::lacks_types(cluster)? || layout::untyped_line(cluster)?.is_some()),
        "the node's GPUs have a type and its shards do not, so srun fails in a job that names it. {FIX}"
    );
    let each = seats.iter().enumerate().map(|(index, seat)| {
        format!("Slurm's GPU {index} is GPU {} here, with {} shards", seat.gpu.index, seat.shards)
    });
    Ok(each.collect::<Vec<_>>().join("; "))
}

fn caller(cluster: &Cluster, key: &str, hook: &str) -> Option<std::path::PathBuf> {
    snippets::scripts(cluster, key).into_iter().find(|script| snippets::calls(script, hook))
}

fn hooks(cluster: &Cluster) -> anyhow::Result<String> {
    let hook = snippets::installed("hook");
    ensure!(hook.exists(), "there is no {}. Install gpool", hook.display());
    let socket = local::config().unwrap_or_default().socket;
    ensure!(
        socket == Path::new(DEFAULT_SOCKET),
        "Slurm's jobs need gpoold at {DEFAULT_SOCKET}. Take `socket` out of its config"
    );
    for (key, hook) in HOOKS {
        let Some(script) = caller(cluster, key, hook) else {
            let is_hidden = |script: &std::path::PathBuf| {
                std::fs::File::open(script).is_err() && script.exists()
            };
            ensure!(
                !snippets::scripts(cluster, key).iter().any(is_hidden),
                "the {key} cannot be read. Run this as root"
            );
            bail!("no {key} calls gpool's hook before it exits, so shards are not enforced. {FIX}");
        };
        // The TaskProlog runs as each user.
        let needed = if key == "TaskProlog" { 0o005 } else { 0o100 };
        let script_name = script.display();
        ensure!(
            script.metadata()?.mode() & needed == needed,
            "Slurm cannot run {script_name}. Run `chmod 755 {script_name}`"
        );
    }
    Ok("the Prolog, TaskProlog and Epilog call gpool's".into())
}

fn partitions(cluster: &Cluster) -> anyhow::Result<String> {
    let file = |script| cluster.beside(&format!("{script}.lua"));
    let [submit, filter] = FILTERS.map(|(_, script, _)| snippets::table_in(&file(script)));
    let Some(table) = submit.as_ref().or(filter.as_ref()) else {
        return Ok("none is shared: jobs get shards by asking for them".into());
    };
    let fix = "`gpoolctl slurm config --shared PARTITION=SLICE` prints what to add";
    for (key, ..) in FILTERS {
        ensure!(cluster.slurm.lists(key, "lua"), "{key} lacks lua. {fix}");
    }
    ensure!(
        filter.is_some(),
        "cli_filter.lua does not load gpool's, so srun fails in shared jobs. {fix}"
    );
    // Only the controller needs job_submit.lua.
    ensure!(
        submit == filter || !file("job_submit").exists(),
        "job_submit.lua and cli_filter.lua do not share the same partitions. {fix}"
    );

    let gpus = local::gpus()?.gpus;
    let seats = layout::of(cluster, &gpus)?;
    let check = |row: &str| {
        let unclear = || anyhow!("cannot read {:?} in cli_filter.lua. {fix}", row.trim());
        let name = row.split('"').nth(1).ok_or_else(unclear)?;
        let number = |key| row.split_once(key)?.1.split([',', ' ']).next()?.parse::<u64>().ok();
        let (shards, of) = number("shards = ").zip(number("of = ")).ok_or_else(unclear)?;
        let line = cluster
            .partition(name)
            .with_context(|| format!("slurm.conf has no partition {name}. {fix}"))?;
        let is_default = line.get("Default").is_some_and(conf::is_yes);
        ensure!(
            is_default == row.contains("default = true"),
            "slurm.conf and cli_filter.lua differ on whether {name} is the default partition. {fix}"
        );
        let is_here = line
            .get("Nodes")
            .is_some_and(|nodes| nodes == "ALL" || hostlist::contains(nodes, &cluster.node));
        let fits = seats.iter().all(|seat| [0, of].contains(&seat.shards))
            && seats.iter().any(|seat| seat.shards > 0);
        ensure!(
            fits || !is_here,
            "{name} takes a GPU to have {of} shards, and those of {} do not. {fix}",
            cluster.node
        );
        Ok(format!("{name} gives {shards} of {of} shards"))
    };
    let rows = table.lines().filter(|row| !row.trim().is_empty() && !row.trim().starts_with("--"));
    Ok(rows.map(check).collect::<anyhow::Result<Vec<_>>>()?.join("; "))
}

fn jobs(status: &v1::Status) -> anyhow::Result<String> {
    let jobs = status.gpus.iter().flat_map(|gpu| &gpu.jobs);
    let lapses: Vec<_> = jobs
        .filter_map(|job| Some(format!("job {}: {}", job.id, job.unenforced.first()?)))
        .collect();
    ensure!(lapses.is_empty(), "{}", lapses.join("; "));
    let count = Grant::read_all(Path::new(FOLDER))?.len();
    ensure!(
        count == 0 || !nix::unistd::geteuid().is_root() || watch::is_running(),
        "nothing would notice a missed Epilog. Run `systemctl start {}`, or `gpoolctl slurm watch`",
        watch::UNIT
    );
    Ok(format!("{count} running, and no limit is known to have lapsed"))
}
