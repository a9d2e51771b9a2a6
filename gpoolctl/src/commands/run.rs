//! `gpoolctl` registers itself as the job and then becomes the command, so the command's streams,
//! terminal, signals and exit status are its own.

use std::env;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use anyhow::anyhow;
use gpool_api::priority::Priority;
use gpool_api::quantity::{Share, Size};
use gpool_api::v1;
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use crate::args::OrNone;
use crate::client::Client;
use crate::embedded;

const VISIBLE: &str = "CUDA_VISIBLE_DEVICES";

#[derive(clap::Args)]
pub struct Args {
    /// The job's name [default: the command's, and a number]
    #[arg(long, value_name = "JOB")]
    name: Option<String>,
    /// The GPUs, by nvidia-smi's index or by UUID, with commas between them
    /// [default: those in CUDA_VISIBLE_DEVICES, or else the one with most room]
    #[arg(long, value_name = "N", value_delimiter = ',')]
    gpu: Vec<String>,
    /// The part of the GPU's time that the job is sure of, such as 30%. It may use more when others
    /// do not [default: an equal part of what stated shares leave]
    #[arg(long, value_name = "S", allow_hyphen_values = true)]
    share: Option<Share>,
    /// A ceiling on its time, even on an idle GPU
    #[arg(long, value_name = "S", allow_hyphen_values = true)]
    cap: Option<OrNone<Share>>,
    /// The device memory that it may hold, which is also set aside for it, such as 12G or 25%
    #[arg(long, value_name = "SIZE", allow_hyphen_values = true)]
    memory: Option<OrNone<Size>>,
    /// interactive goes first within its share, and background takes only time that nobody else wants
    #[arg(long, value_name = "P", default_value_t)]
    priority: Priority,
    #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
    command: Vec<OsString>,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let (client, program) = (Client::from_env(), &args.command[0]);
    let shim = embedded::shim()?;
    let gpus = match env::var_os(VISIBLE) {
        Some(chosen) if args.gpu.is_empty() => super::visible_gpus::ask().map_err(|why| {
            anyhow!("{VISIBLE} is {chosen:?}, which shows no GPU ({why}). Unset it, or use --gpu")
        })?,
        _ => args.gpu,
    };
    let job = client.create_job(v1::CreateJobRequest {
        name: args.name,
        command: program.to_string_lossy().into(),
        gpus,
        share: args.share.map(Share::fraction),
        cap: args.cap.and_then(|cap| cap.0).map(Share::fraction),
        memory: Some(Size::to_message(args.memory.and_then(|size| size.0))),
        priority: Some(args.priority.to_string()),
    })?;

    // Where the hard limit forbids the mark, the job is still known by its ancestry.
    let _ = getrlimit(Resource::RLIMIT_LOCKS)
        .and_then(|(_, hard)| setrlimit(Resource::RLIMIT_LOCKS, job.mark, hard));

    let uuids: Vec<_> = job.places.iter().map(|place| place.gpu_uuid.as_str()).collect();
    let limits =
        job.places.iter().filter_map(|place| Some((&*place.gpu_uuid, place.memory_limit_bytes?)));
    let error = Command::new(program)
        .args(&args.command[1..])
        .env("LD_PRELOAD", embedded::prepended("LD_PRELOAD", &shim))
        .env(VISIBLE, uuids.join(","))
        .env("GPOOL_JOB", &job.id)
        .env(gpool_wire::env::MEMORY_LIMITS, gpool_wire::env::write_limits(limits))
        // The job may change its working folder.
        .env(gpool_wire::env::SOCKET, std::path::absolute(client.socket())?)
        .exec();
    Ok(super::cannot_run(program, &error))
}
