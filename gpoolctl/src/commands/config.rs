use std::path::PathBuf;

use gpool_config::{Config, DEFAULT_PATH};
use serde_json::json;

use crate::args::Format;
use crate::client::Client;
use crate::{local, render};

#[derive(clap::Subcommand)]
pub enum Args {
    /// Read a config file as the daemon would, and say what is wrong with it
    Check {
        /// [default: /etc/gpool/gpoold.toml]
        file: Option<PathBuf>,
        #[command(flatten)]
        format: Format,
    },
    /// Have the daemon read its config again. If that is wrong, the old settings stay
    Reload {
        #[command(flatten)]
        format: Format,
    },
}

pub fn run(args: Args) -> anyhow::Result<()> {
    match args {
        Args::Check { file, format } => {
            let said = check(file)?;
            format.print(&json!({"valid": true, "detail": said}), |_| render::printable(&said))
        }
        Args::Reload { format } => {
            let response = Client::from_env().reload()?;
            super::warn(&response.warnings);
            format.print(&response, |_| "gpoold has reloaded its config.".into())
        }
    }
}

pub fn check(file: Option<PathBuf>) -> anyhow::Result<String> {
    let named = file.or_else(local::config_path);
    Config::load(named.as_deref())?;
    let path = named.unwrap_or(DEFAULT_PATH.into());
    Ok(match path.exists() {
        true => format!("{} is valid", path.display()),
        false => format!("there is no {}, so the defaults apply", path.display()),
    })
}
