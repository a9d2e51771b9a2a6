//! The environment of a job's tasks. This runs as the user, so it grants nothing: it only loads the shim.

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;

use anyhow::Context;
use gpool_wire::grant::Grant;
use gpool_wire::{DEFAULT_SOCKET, env};

use super::{latecomers, variable};
use crate::{apptainer, embedded, installation};

/// The job's number and its shards, for `gpool.lua`.
const SHARDS: &str = "GPOOL_SLURM";

/// srun reads these as requests, which Slurm refuses in a job that has no whole GPU.
const PER_GPU: [&str; 4] =
    ["SLURM_CPUS_PER_GPU", "SLURM_MEM_PER_GPU", "SLURM_NTASKS_PER_GPU", "SLURM_NTASKS_PER_TRES"];

pub fn run() -> anyhow::Result<()> {
    let has_gpus =
        ["SLURM_JOB_GPUS", "SLURM_STEP_GPUS"].iter().any(|name| variable(name).is_some());
    let late = || has_gpus.then(latecomers::knock).and_then(|_| Grant::own());
    let grant = Grant::own().or_else(late);
    let problem = match &grant {
        Some(grant) => grant.problem.clone(),
        None if variable("SLURM_SHARDS_ON_NODE").is_some() => {
            Some("gpool's Prolog did not record it".into())
        }
        None => {
            let job = variable("SLURM_JOB_ID").unwrap_or_default();
            return Ok(writeln!(io::stdout(), "export {SHARDS}={job}:0")?);
        }
    };
    let grant = grant.unwrap_or_default();
    let shim =
        installation::library_folder().context("gpool is not installed")?.join("libgpool.so");
    let limits = grant.slices.iter().filter_map(|slice| Some((&*slice.uuid, slice.memory?)));
    let shards: u64 = grant.slices.iter().filter_map(|slice| slice.shards).sum();
    let notice = problem.as_ref().map(|problem| {
        format!("this Slurm job began with no share or memory limit, because {problem}. Tell your administrator")
    });

    let text = |text: String| Some(OsString::from(text));
    // A job inherits its submitter's variables, so each is set or unset.
    let mut variables = vec![
        ("LD_PRELOAD", Some(embedded::prepended("LD_PRELOAD", &shim))),
        // Slurm's numbers for the GPUs are NVML's.
        ("CUDA_DEVICE_ORDER", text("PCI_BUS_ID".into())),
        ("GPOOL_JOB", text(grant.id.clone())),
        (env::MEMORY_LIMITS, text(env::write_limits(limits))),
        (env::NOTICE, notice.map(OsString::from)),
        (env::REQUEST, None),
        (env::WARNED, None),
        (
            SHARDS,
            grant
                .slurm_ids
                .first()
                .filter(|_| problem.is_none())
                .and_then(|job| text(format!("{job}:{shards}"))),
        ),
    ];
    if variable("SLURM_SHARDS_ON_NODE").is_some() && !grant.is_whole() {
        variables.extend(PER_GPU.map(|name| (name, None)));
        // Scripts size themselves by this, and newer releases leave it out for shards.
        variables.push(("SLURM_GPUS_ON_NODE", text(grant.slices.len().max(1).to_string())));
        variables.extend(
            variable("SLURM_NTASKS_PER_GPU")
                .filter(|_| variable("SLURM_NTASKS").is_none())
                .map(|tasks| ("SLURM_NTASKS", text(tasks))),
        );
    }

    let is_the_shims = |name: &str| name.starts_with("GPOOL_") && name != SHARDS;
    let mut inside: Vec<_> =
        variables.iter().filter(|(name, _)| is_the_shims(name)).cloned().collect();
    // It was submitted from inside `gpoolctl run`, which named its own GPUs.
    inside.extend(variable(env::REQUEST).map(|_| ("CUDA_VISIBLE_DEVICES", None)));
    let for_apptainer = apptainer::variables(&shim, DEFAULT_SOCKET.as_ref(), &inside);

    let mut out = io::stdout().lock();
    for (name, value) in
        variables.into_iter().map(|(name, value)| (name.into(), value)).chain(for_apptainer)
    {
        match value.filter(|value| !value.is_empty()) {
            Some(value) => out.write_all(
                &[b"export ", name.as_bytes(), b"=", value.as_bytes(), b"\n"].concat(),
            )?,
            None => writeln!(out, "unset {name}")?,
        }
    }
    Ok(())
}
