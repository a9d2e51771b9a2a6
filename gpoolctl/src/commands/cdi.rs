use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::Context;
use gpool_wire::container::{self, PRELOAD, PROFILES};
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

    let mut devices = Vec::new();
    for name in config.profile_names() {
        if !container::is_device_name(name) {
            eprintln!(
                "gpoolctl: warning: the profile {name:?} is left out: CDI takes only letters and digits, with -_. between them"
            );
            continue;
        }
        let mark = mount(&format!("{libraries}/{PRELOAD}"), &format!("{PROFILES}/{name}"));
        devices.push(json!({"name": name, "containerEdits": {"mounts": [mark]}}));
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
