use std::ffi::CStr;
use std::fs;
use std::process::{Command, ExitCode};

use anyhow::{Context, anyhow, ensure};
use gpool_api::v1;
use serde_json::json;

use crate::args::Format;
use crate::checks::Checks;
use crate::client::Client;
use crate::installation::{self, preload};
use crate::{embedded, local, modes, private_daemon, render, slurm};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const OLDEST_DRIVER: u32 = 510;
const OLDEST_GLIBC: [u32; 2] = [2, 17];

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    format: Format,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let (client, mut checks) = (Client::from_env(), Checks::new(args.format));
    checks.add("driver", driver())?;
    checks.add("nvml", nvml())?;
    modes::add(&mut checks)?;
    checks.add("glibc", glibc())?;
    checks.add("shim", shim())?;
    checks.add("node-wide", node_wide())?;
    checks.add("config", super::config::check(None))?;

    let (status, answered) = match client.status(None) {
        Ok(status) => {
            (Some(status), Ok(format!("gpoold answers at {}", client.socket().display())))
        }
        Err(error) => (None, Err(error)),
    };
    checks.add("socket", answered)?;
    checks.add("versions", versions(status.as_ref()))?;
    match &status {
        Some(status) => checks.add("daemon", daemon(status))?,
        None => checks.skip("daemon", "it does not answer")?,
    }
    slurm::checks::add(&mut checks, status.as_ref())?;
    match status.is_some_and(|status| status.gpus.iter().any(|gpu| render::closure(gpu).is_none()))
    {
        true => checks.add("job", job())?,
        false => checks.skip("job", "no GPU is open to one")?,
    }
    checks.finish(json!({}))
}

fn driver() -> anyhow::Result<String> {
    match super::visible_gpus::ask() {
        Ok(gpus) => Ok(format!("CUDA shows {} GPU(s)", gpus.len())),
        Err(why) if why.to_string().starts_with("no NVIDIA driver") => Err(why),
        Err(why) => {
            Err(anyhow!("{why}. Check `nvidia-smi`, and that CUDA_VISIBLE_DEVICES hides nothing"))
        }
    }
}

fn nvml() -> anyhow::Result<String> {
    let local::Driver { version, gpus } = local::units().map_err(|why| {
        anyhow!(
            "{why}. Install libnvidia-ml.so.1, which comes with the driver, and check `nvidia-smi`"
        )
    })?;
    ensure!(
        numbers(&version).first() >= Some(&OLDEST_DRIVER),
        "driver {version} is too old. Install {OLDEST_DRIVER} or later"
    );
    ensure!(!gpus.is_empty(), "driver {version} lists no GPU. Check `nvidia-smi`");
    Ok(format!("driver {version} lists {} GPU(s)", gpus.len()))
}

fn glibc() -> anyhow::Result<String> {
    // SAFETY: it gives a static C string.
    let version = unsafe { CStr::from_ptr(nix::libc::gnu_get_libc_version()) }.to_string_lossy();
    ensure!(
        numbers(&version)[..] >= OLDEST_GLIBC[..],
        "{version} is too old. gpool needs 2.17 or later"
    );
    Ok(version.into())
}

fn shim() -> anyhow::Result<String> {
    let path = embedded::shim()?.display().to_string();
    preload::check_loads(&path)?;
    Ok(format!("{path} loads"))
}

fn node_wide() -> anyhow::Result<String> {
    let Some(entry) = gpool_wire::node_wide::entry() else { return Ok("off".into()) };
    const FIX: &str = "Run `gpoolctl node-wide on` or `gpoolctl node-wide off` as root";
    let folder = installation::library_folder()
        .with_context(|| format!("it is on, but {entry} is not installed. {FIX}"))?;
    ensure!(preload::vetted_entry(&folder)? == entry, "{entry} is not the installed shim. {FIX}");
    Ok("on".into())
}

fn versions(status: Option<&v1::Status>) -> anyhow::Result<String> {
    const FIX: &str = "Install both from one release";
    let gpoold = private_daemon::gpoold()?;
    let said = Command::new(&gpoold).arg("--version").output()?.stdout;
    let installed = String::from_utf8_lossy(&said).trim().trim_start_matches("gpoold ").to_owned();
    ensure!(
        installed == VERSION,
        "gpoolctl is {VERSION} and {} is {installed:?}. {FIX}",
        gpoold.display()
    );
    if let Some(running) = status.map(|status| &status.version) {
        ensure!(
            running == VERSION,
            "gpoolctl is {VERSION} and the running gpoold is {running:?}. Run `systemctl restart gpoold`"
        );
    }
    if let Some(shim) = installation::library_folder().map(|folder| folder.join("libgpool.so")) {
        ensure!(
            fs::read(&shim).is_ok_and(|bytes| bytes == embedded::SHIM),
            "{} is not this gpoolctl's shim. {FIX}",
            shim.display()
        );
    }
    Ok(format!("all {VERSION}"))
}

fn daemon(status: &v1::Status) -> anyhow::Result<String> {
    let faulty = status.gpus.iter().filter(|gpu| gpu.fault.is_some());
    let faults =
        faulty.filter_map(|gpu| Some(format!("GPU {}: {}", gpu.index, render::closure(gpu)?)));
    let wrong: Vec<_> = status.warnings.iter().cloned().chain(faults).collect();
    ensure!(wrong.is_empty(), "{}. See `journalctl -u gpoold`", wrong.join("; "));
    Ok(format!("it has {} GPU(s), in {} mode", status.gpus.len(), status.mode))
}

/// The whole path: `run`, the shim, the handshake and one kernel.
fn job() -> anyhow::Result<String> {
    let own = std::env::current_exe()?;
    let mut command = Command::new(&own);
    command.args(["run", "--"]).arg(own).args(["burn", "--for", "1ms"]);
    let output = command.env_remove("CUDA_VISIBLE_DEVICES").output()?;
    let said = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success() && said.is_empty(), "a test job said: {}", said.trim());
    Ok("a test job ran".into())
}

fn numbers(version: &str) -> Vec<u32> {
    version.split('.').map_while(|number| number.parse().ok()).collect()
}
