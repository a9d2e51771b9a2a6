//! `gpoolctl` registers itself as the job and then becomes the command, so the command's streams,
//! terminal, signals and exit status are its own.

mod alone;
mod wait;

use std::env;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use anyhow::anyhow;
use gpool_api::asked::{Asked, MARKS};
use gpool_api::priority::Priority;
use gpool_api::quantity::{Share, Size};
use gpool_api::v1;
use gpool_config::{Choice, Config, Terms};
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use crate::args::OrNone;
use crate::client::Client;
use crate::{apptainer, embedded};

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
    /// How many GPUs to pick, from those above or else from all. The job has its terms on each
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    gpus: Option<u32>,
    /// Gives the terms that are left out: half, quarter, eighth, one of the site's, or none
    /// [default: the site's]
    #[arg(long, value_name = "P")]
    profile: Option<String>,
    /// Queue until there is room, and not be refused
    #[arg(long)]
    wait: bool,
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
    /// [default: normal]
    #[arg(long, value_name = "P")]
    priority: Option<Priority>,
    #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
    command: Vec<OsString>,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let (client, program) = (Client::from_env(), &args.command[0]);
    let shim = embedded::shim()?;
    let choice = Choice {
        profile: args.profile.clone(),
        share: args.share,
        cap: args.cap.map(|cap| cap.0),
        memory: args.memory.map(|size| size.0),
        priority: args.priority,
    };
    let (job, is_alone) = create(&client, &args, &choice)?;
    let Terms { share, cap, memory, priority } = match job.terms.clone() {
        Some(terms) => terms.try_into()?,
        // An older daemon ignores what it does not know.
        None if args.profile.is_some() || args.gpus.is_some() => return Err(client.too_old()),
        None => Config::default().terms(&choice)?,
    };
    let name = Some(job.id.clone()).filter(|id| !id.is_empty());
    let asked = Asked { mark: job.mark, share, cap, memory, priority, name };
    super::warn(&job.notes);

    // Where the hard limit forbids the mark, the job is still known by its ancestry.
    let _ = getrlimit(Resource::RLIMIT_LOCKS)
        .and_then(|(_, hard)| setrlimit(Resource::RLIMIT_LOCKS, job.mark, hard));

    let uuids: Vec<_> = job.places.iter().map(|place| place.gpu_uuid.as_str()).collect();
    let limits =
        job.places.iter().filter_map(|place| Some((&*place.gpu_uuid, place.memory_limit_bytes?)));
    let mut own = vec![
        ("GPOOL_JOB", job.id.clone()),
        (gpool_wire::env::MEMORY_LIMITS, gpool_wire::env::write_limits(limits)),
        (gpool_wire::env::REQUEST, asked.to_string()),
        (gpool_wire::env::WARNED, if is_alone { "1" } else { "" }.into()),
    ];
    own.extend((!uuids.is_empty()).then(|| (VISIBLE, uuids.join(","))));
    let inside: Vec<_> = own.iter().map(|(name, value)| (*name, Some(value.into()))).collect();
    // The job may change its working folder.
    let socket = std::path::absolute(client.socket())?;
    let for_apptainer = apptainer::variables(&shim, &socket, &inside).into_iter();
    let error = Command::new(program)
        .args(&args.command[1..])
        .env("LD_PRELOAD", embedded::prepended("LD_PRELOAD", &shim))
        .env(gpool_wire::env::SOCKET, socket)
        .envs(own)
        .envs(for_apptainer.filter_map(|(name, value)| Some((name, value?))))
        .exec();
    Ok(super::cannot_run(program, &error))
}

/// Also says whether the job has started without the daemon.
fn create(
    client: &Client,
    args: &Args,
    choice: &Choice,
) -> anyhow::Result<(v1::CreateJobResponse, bool)> {
    let gpus = match env::var_os(VISIBLE) {
        Some(chosen) if args.gpu.is_empty() => super::visible_gpus::ask().map_err(|why| {
            anyhow!("{VISIBLE} is {chosen:?}, which shows no GPU ({why}). Unset it, or use --gpu")
        })?,
        _ => args.gpu.clone(),
    };
    let request = v1::CreateJobRequest {
        name: args.name.clone(),
        command: args.command[0].to_string_lossy().into(),
        gpus,
        gpu_count: args.gpus,
        profile: choice.profile.clone(),
        share: choice.share.map(Share::fraction),
        cap: choice.cap.flatten().map(Share::fraction),
        no_cap: choice.cap == Some(None),
        memory: Some(Size::to_message(choice.memory.flatten())),
        no_memory_limit: choice.memory == Some(None),
        priority: choice.priority.map(|priority| priority.to_string()),
        ticket: args.wait.then(|| fastrand::u64(MARKS)),
    };
    if args.wait {
        return Ok((wait::for_room(client, &request)?, false));
    }
    match client.create_job(request.clone()) {
        Ok(job) => Ok((job, false)),
        Err(error) => Ok((alone::start(client, &error.downcast()?, &request, choice)?, true)),
    }
}
