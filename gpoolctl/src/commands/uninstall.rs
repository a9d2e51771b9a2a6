use std::fs;
use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, ensure};

use crate::installation::{self, AFTER_REMOVE, BEFORE_REMOVE, LOCAL};

pub fn run() -> anyhow::Result<()> {
    installation::require_root("uninstall")?;
    let prefix = Path::new(LOCAL);
    if !prefix.join("bin/gpoolctl").exists() {
        installation::require_no_package()?;
    }
    ensure!(prefix.join("bin/gpoolctl").exists(), "gpool is not installed under {LOCAL}");

    let files = installation::files(LOCAL)?;
    installation::run_script(BEFORE_REMOVE, "remove")?;
    // The programs go last, so that this can be run again if it fails.
    for path in files.iter().rev().map(|(path, _)| prefix.join(path)) {
        if path.symlink_metadata().is_ok() {
            fs::remove_file(&path).with_context(|| format!("cannot remove {}", path.display()))?;
        }
    }
    for folder in ["lib/gpool", "share/gpool", "share/doc/gpool"] {
        let _ = fs::remove_dir_all(prefix.join(folder));
    }
    installation::run_script(AFTER_REMOVE, "remove")?;
    Ok(writeln!(io::stdout(), "gpool is removed. /etc/gpool and /var/lib/gpool are left.")?)
}
