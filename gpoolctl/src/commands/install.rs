use std::io::{self, Write};
use std::path::{Path, PathBuf};

use crate::installation::{self, AFTER_INSTALL, CONFIG, Content, LOCAL, PACKAGED};

#[derive(clap::Args)]
pub struct Args {
    /// Only lay the files out under this folder, as a package has them
    #[arg(long, value_name = "DIR")]
    root: Option<PathBuf>,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    if args.root.is_none() {
        installation::require_root("install")?;
        installation::require_no_package()?;
    }
    let prefix = if args.root.is_some() { PACKAGED } else { LOCAL };
    let root = args.root.as_deref().unwrap_or(Path::new("/"));
    let under_root = |path: &str| root.join(path.trim_start_matches('/'));

    for (path, content) in installation::files(prefix)? {
        installation::put(&under_root(prefix).join(path), &content)?;
    }
    let config = under_root(gpool_config::DEFAULT_PATH);
    if !config.exists() {
        installation::put(&config, &Content::Data(CONFIG.into()))?;
    }
    if args.root.is_none() {
        installation::run_script(AFTER_INSTALL, "configure")?;
    }
    let (prefix, config) = (under_root(prefix), config.display());
    let said =
        format!("gpool is installed under {}, and its settings are in {config}.", prefix.display());
    Ok(writeln!(io::stdout(), "{said} `gpoolctl doctor` checks it.")?)
}
