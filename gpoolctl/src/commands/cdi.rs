use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, anyhow};
use gpool_config::Choice;
use gpool_wire::container::{self, PRELOAD, PROFILES};
use gpool_wire::env;
use serde_json::{Value, json};

use crate::installation::{self, Content};
use crate::local;

#[derive(clap::Subcommand)]
pub enum Args {
    /// Print a CDI spec with a device for each profile, such as gpool/slice=quarter
    Generate {
        /// Write it to this file, such as /etc/cdi/gpool.json
        #[arg(long, short, value_name = "FILE")]
        output: Option<PathBuf>,
        /// The spec is always JSON
        #[arg(long, hide = true)]
        json: bool,
    },
}

pub fn run(Args::Generate { output, .. }: Args) -> anyhow::Result<()> {
    let libraries = installation::library_folder().context(
        "containers load the installed shim, and gpool is not installed. Install its package, or run \
         `sudo gpoolctl install`",
    )?;
    let (libraries, config) = (libraries.display().to_string(), local::config()?);
    let gpus = local::units()
        .map_err(|why| anyhow!("NVML does not list the GPUs: {why}. Check `nvidia-smi`"))?
        .gpus;

    let mut devices = Vec::new();
    for name in config.profile_names() {
        if !is_device_name(name) {
            eprintln!(
                "gpoolctl: warning: the profile {name:?} is left out: CDI takes only letters and digits, with -_. between them"
            );
            continue;
        }
        let memory =
            config.terms(&Choice { profile: Some(name.into()), ..Choice::default() })?.memory;
        let limits =
            gpus.iter().filter_map(|gpu| Some((&*gpu.uuid, memory?.bytes(gpu.usable(&config)))));
        let edits = json!({
            "env": [format!("{}={}", env::MEMORY_LIMITS, env::write_limits(limits))],
            "mounts": [mount(&format!("{libraries}/{PRELOAD}"), &format!("{PROFILES}/{name}"))],
        });
        devices.push(json!({"name": name, "containerEdits": edits}));
    }
    let mounts = container::mounts(&libraries).map(|(from, to)| mount(&from, to));
    let spec = json!({"cdiVersion": "0.5.0", "kind": "gpool/slice", "devices": devices, "containerEdits": {"mounts": mounts}});
    match output {
        Some(path) => installation::put(
            &std::path::absolute(path)?,
            &Content::Data(format!("{spec:#}\n").into()),
        ),
        None => Ok(writeln!(io::stdout(), "{spec:#}")?),
    }
}

fn mount(from: &str, to: &str) -> Value {
    json!({"hostPath": from, "containerPath": to, "options": ["ro", "nosuid", "nodev", "bind"]})
}

/// One bad name would make an engine refuse the whole spec.
fn is_device_name(name: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_alphanumeric();
    name.starts_with(is_plain)
        && name.ends_with(is_plain)
        && name.chars().all(|c| is_plain(c) || "-_.".contains(c))
}
