//! A device plugin that offers each GPU to the kubelet as slices.
//!
//! Kubernetes decides who gets which. As each container starts, the plugin leaves a grant for it, as
//! Slurm's hooks do for a job, and the node's daemon enforces that. It keeps no other state.

#![forbid(unsafe_code)]

mod grants;
mod kubelet;
mod plugin;
mod slices;

use std::path::PathBuf;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use gpool_api::v1::Gpu;
use gpool_wire::grant_writer;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

use crate::plugin::Plugin;
use crate::slices::Offer;

/// How often it looks at the GPUs, the pods and the kubelet.
const PERIOD: Duration = Duration::from_secs(1);

mod api {
    tonic::include_proto!("v1beta1");
    tonic::include_proto!("v1");
}

#[derive(clap::Args)]
pub struct Options {
    /// How many slices each GPU has. Change it only on a node with no GPU pods
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = clap::value_parser!(u32).range(1..=100))]
    slices: u32,
    /// What pods ask for
    #[arg(long, value_name = "NAME", default_value = "nvidia.com/gpu", value_parser = resource_name)]
    resource_name: String,
    /// Put each container on the emptiest GPU. By default it gets the fullest that has room, which keeps
    /// room for large requests
    #[arg(long)]
    spread: bool,
    /// The kubelet's folder
    #[arg(long, value_name = "DIR", default_value = "/var/lib/kubelet")]
    kubelet_dir: PathBuf,
    /// The installed shim's folder, on the host
    #[arg(long, value_name = "DIR", default_value = "/usr/lib/gpool")]
    library_dir: String,
}

/// Serves until it is told to stop. `gpus` asks the daemon.
pub fn serve(
    options: Options,
    gpus: impl Fn() -> anyhow::Result<Vec<Gpu>> + Send + 'static,
) -> anyhow::Result<()> {
    grants::prepare()?;
    let (offering, offers) = watch::channel(Vec::new());
    thread::spawn(move || follow_daemon(gpus, &offering));
    let plugin = Arc::new(Plugin::new(options, offers));
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let (mut terminate, mut interrupt) =
            (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        tokio::select! {
            () = kubelet::stay_registered(&plugin) => {}
            () = plugin.tend_grants() => {}
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        Ok(())
    })
}

/// While the daemon is down the last offer stands, since a container keeps its limit without it.
fn follow_daemon(
    gpus: impl Fn() -> anyhow::Result<Vec<Gpu>>,
    offering: &watch::Sender<Vec<Offer>>,
) {
    let mut trouble = Trouble::default();
    loop {
        let offered = gpus().and_then(|gpus| {
            let offers = Offer::all(&gpus);
            if *offering.borrow() != offers {
                grant_writer::list_gpus(offers.iter().map(|offer| offer.uuid.as_str()))?;
                offers.iter().for_each(|offer| eprintln!("{offer}"));
                offering.send_replace(offers);
            }
            Ok(())
        });
        trouble.note(offered);
        thread::sleep(PERIOD);
    }
}

/// Logs a failure that keeps coming only once.
#[derive(Default)]
struct Trouble(Option<String>);

impl Trouble {
    fn note(&mut self, result: anyhow::Result<()>) {
        // Each layer of a transport's error repeats the one below.
        let describe = |error: anyhow::Error| match error.source() {
            Some(_) => format!("{error}: {}", error.root_cause()),
            None => error.to_string(),
        };
        let failure = result.err().map(describe);
        if let Some(failure) = failure.as_ref().filter(|_| failure != self.0) {
            eprintln!("{failure}");
        }
        self.0 = failure;
    }
}

fn resource_name(text: &str) -> Result<String, &'static str> {
    let is_plain = |part: &str| {
        !part.is_empty() && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    };
    let is_valid =
        text.split_once('/').is_some_and(|(domain, name)| is_plain(domain) && is_plain(name));
    is_valid.then(|| text.into()).ok_or("write a domain and a name, as in nvidia.com/gpu")
}
