//! `gpoolctl` registers itself as the job and then becomes the command, so the command's streams,
//! terminal, signals and exit status are its own.

use std::cmp::Reverse;
use std::env;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use anyhow::{Context, anyhow, bail};
use gpool_api::asked::{Asked, MARKS};
use gpool_api::name::{check_name, names_gpu};
use gpool_api::priority::Priority;
use gpool_api::quantity::{Share, Size};
use gpool_api::v1;
use gpool_config::Mode;
use gpool_wire::notice::Notice;
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use crate::args::OrNone;
use crate::client::{Client, Down};
use crate::{embedded, local};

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
    let mut asked = Asked {
        mark: 0,
        share: args.share,
        cap: args.cap.and_then(|cap| cap.0),
        memory: args.memory.and_then(|size| size.0),
        priority: args.priority,
        name: args.name,
    };
    let created = client.create_job(v1::CreateJobRequest {
        name: asked.name.clone(),
        command: program.to_string_lossy().into(),
        gpus: gpus.clone(),
        share: asked.share.map(Share::fraction),
        cap: asked.cap.map(Share::fraction),
        memory: Some(Size::to_message(asked.memory)),
        priority: Some(asked.priority.to_string()),
    });
    let is_alone = created.is_err();
    let job = created.or_else(|error| start_alone(&client, &error.downcast()?, &asked, &gpus))?;
    (asked.mark, asked.name) = (job.mark, Some(job.id.clone()).filter(|id| !id.is_empty()));

    // Where the hard limit forbids the mark, the job is still known by its ancestry.
    let _ = getrlimit(Resource::RLIMIT_LOCKS)
        .and_then(|(_, hard)| setrlimit(Resource::RLIMIT_LOCKS, job.mark, hard));

    let uuids: Vec<_> = job.places.iter().map(|place| place.gpu_uuid.as_str()).collect();
    let limits =
        job.places.iter().filter_map(|place| Some((&*place.gpu_uuid, place.memory_limit_bytes?)));
    let error = Command::new(program)
        .args(&args.command[1..])
        .env("LD_PRELOAD", embedded::prepended("LD_PRELOAD", &shim))
        .envs((!uuids.is_empty()).then(|| (VISIBLE, uuids.join(","))))
        .env("GPOOL_JOB", &job.id)
        .env(gpool_wire::env::MEMORY_LIMITS, gpool_wire::env::write_limits(limits))
        .env(gpool_wire::env::REQUEST, asked.to_string())
        .env(gpool_wire::env::WARNED, if is_alone { "1" } else { "" })
        // The job may change its working folder.
        .env(gpool_wire::env::SOCKET, std::path::absolute(client.socket())?)
        .exec();
    Ok(super::cannot_run(program, &error))
}

/// Does the daemon's part as far as it can be done without one, if the site allows that.
fn start_alone(
    client: &Client,
    down: &Down,
    asked: &Asked,
    gpus: &[String],
) -> anyhow::Result<v1::CreateJobResponse> {
    let config = local::config().unwrap_or_default();
    if Notice::read(client.socket()).map_or(config.fails_when_down(), |it| it.fail_when_down) {
        bail!("this site lets no job start while {down}");
    }
    asked.name.as_deref().map(check_name).transpose()?;

    let mut all = local::gpus().map(|driver| driver.gpus).unwrap_or_default();
    all.sort_by_key(|gpu| Reverse(gpu.free));
    let find = |name: &String| {
        let found = all.iter().find(|gpu| names_gpu(name, gpu.index, &gpu.uuid));
        found.with_context(|| format!("there is no GPU {name:?}. `nvidia-smi -L` lists them"))
    };
    let mut chosen = gpus.iter().map(find).collect::<Result<Vec<_>, _>>()?;
    chosen.extend(all.first().filter(|_| gpus.is_empty()));
    let memory = asked.memory.filter(|_| config.mode == Mode::Enforce);
    let place = |gpu: &local::Gpu| {
        let memory_limit_bytes = memory.map(|size| size.bytes(gpu.usable(&config)));
        v1::create_job_response::Place { gpu_uuid: gpu.uuid.clone(), memory_limit_bytes }
    };
    let held = if memory.is_some() { ", held only to its memory limit" } else { " with no share" };
    eprintln!(
        "gpoolctl: {}. The job runs{held} until gpoold is back (`systemctl start gpoold`)",
        down.cause
    );
    Ok(v1::CreateJobResponse {
        id: asked.name.clone().unwrap_or_default(),
        places: chosen.into_iter().map(place).collect(),
        mark: fastrand::u64(MARKS),
    })
}
