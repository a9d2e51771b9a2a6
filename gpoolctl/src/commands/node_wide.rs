use std::env;
use std::os::unix::net::UnixDatagram;

use anyhow::Context;
use serde_json::json;

use crate::args::Format;
use crate::installation::{self, preload};

#[derive(clap::Args)]
pub struct Args {
    /// [default: say which it is]
    state: Option<State>,
    #[command(flatten)]
    format: Format,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum State {
    On,
    Off,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let changed = args.state.map(set).transpose()? == Some(true);
    let is_on = gpool_wire::node_wide::entry().is_some();
    args.format.print(&json!({"node_wide": is_on}), |_| {
        let state = match is_on {
            true => "Node-wide mode is on: every CUDA process is managed.",
            false => "Node-wide mode is off: only what `gpoolctl run` starts is managed.",
        };
        format!(
            "{state}{}",
            if changed { " Processes that are running stay as they were." } else { "" }
        )
    })
}

fn set(state: State) -> anyhow::Result<bool> {
    let word = if state == State::On { "on" } else { "off" };
    installation::require_root(&format!("node-wide {word}"))?;
    let vet = || {
        let folder = installation::library_folder()
            .context("gpool is not installed. Install its package, or run `gpoolctl install`")?;
        preload::vetted_entry(&folder)
    };
    let changed = preload::set((state == State::On).then(vet).transpose()?.as_deref())?;
    if changed {
        // To the system's log, as a notice from a daemon. The daemon itself has no part in this change.
        let by = env::var("SUDO_USER").unwrap_or("root".into());
        let line = format!("<29>gpoolctl: turned node-wide mode {word} by={by:?}");
        let _ = UnixDatagram::unbound().and_then(|log| log.send_to(line.as_bytes(), "/dev/log"));
    }
    Ok(changed)
}
