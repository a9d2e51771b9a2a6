//! gpool's files on a machine. The packages and `gpoolctl install` are made from this one list.

mod manual;
pub mod preload;

use std::env;
use std::fs::{self, DirBuilder, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, ensure};

use crate::{embedded, private_daemon};

/// Where the packages put gpool, and where `gpoolctl install` does.
pub const PACKAGED: &str = "/usr";
pub const LOCAL: &str = "/usr/local";

pub const CONFIG: &str = include_str!("../../../config/gpoold.toml");
pub const AFTER_INSTALL: &str = include_str!("../../../packaging/after-install");
pub const BEFORE_REMOVE: &str = include_str!("../../../packaging/before-remove");
pub const AFTER_REMOVE: &str = include_str!("../../../packaging/after-remove");

pub enum Content {
    Data(Vec<u8>),
    Program(Vec<u8>),
    Link(&'static str),
}

/// The folder of the installed shim, if gpool is installed.
pub fn library_folder() -> Option<PathBuf> {
    let mut folders =
        [LOCAL, PACKAGED].into_iter().map(|prefix| Path::new(prefix).join("lib/gpool"));
    folders.find(|folder| folder.join("libgpool.so").exists())
}

/// Every file but the config, by its path under the prefix.
pub fn files(prefix: &str) -> anyhow::Result<Vec<(String, Content)>> {
    let program = |path: PathBuf| {
        let bytes = fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?;
        anyhow::Ok(Content::Program(bytes))
    };
    let text = |text: &str| Content::Data(text.into());
    let service =
        |unit: &str| text(&unit.replace("/usr/bin/gpool", &format!("{prefix}/bin/gpool")));
    let hook = under(prefix, include_str!("../../../slurm/hook"));
    let files = [
        ("bin/gpoold", program(private_daemon::gpoold()?)?),
        ("bin/gpoolctl", program(env::current_exe()?)?),
        ("lib/gpool/libgpool.so", Content::Data(embedded::SHIM.into())),
        ("lib/gpool/container.preload", text("/usr/lib/gpool/$PLATFORM/libgpool.so\n")),
        ("lib/gpool/slurm/hook", Content::Program(hook.into())),
        ("lib/gpool/slurm/gpool.lua", text(include_str!("../../../slurm/gpool.lua"))),
        (
            "lib/systemd/system/gpool-slurm.service",
            service(include_str!("../../../systemd/gpool-slurm.service")),
        ),
        (
            "lib/systemd/system/gpoold.service",
            service(include_str!("../../../systemd/gpoold.service")),
        ),
        ("lib/systemd/system/gpoold.socket", text(include_str!("../../../systemd/gpoold.socket"))),
        ("lib/sysusers.d/gpool.conf", text(include_str!("../../../systemd/gpool.sysusers"))),
        ("share/gpool/alerts.yml", text(include_str!("../../../config/alerts.yml"))),
        ("share/doc/gpool/copyright", text(include_str!("../../../LICENSE"))),
    ];
    let files = files.into_iter().map(|(path, content)| (path.to_owned(), content));
    Ok(files.chain(preload::files()).chain(manual::files()?).collect())
}

/// Replaces a file by rename, because running jobs may have the old one mapped.
pub fn put(path: &Path, content: &Content) -> anyhow::Result<()> {
    let folder = path.parent().context("a file needs a folder")?;
    let write = |draft: &Path| {
        let (bytes, mode) = match content {
            Content::Link(target) => return symlink(target, draft),
            Content::Data(bytes) => (bytes, 0o644),
            Content::Program(bytes) => (bytes, 0o755),
        };
        let mut file = fs::File::create_new(draft)?;
        file.write_all(bytes)?;
        file.set_permissions(Permissions::from_mode(mode))?;
        file.sync_all()
    };
    let put = || -> io::Result<()> {
        // Every user's programs must be able to reach these, whatever root's umask.
        let mask = nix::sys::stat::umask(nix::sys::stat::Mode::empty());
        let made = DirBuilder::new().recursive(true).mode(0o755).create(folder);
        nix::sys::stat::umask(mask);
        made?;
        Ok(tempfile::Builder::new().make_in(folder, write)?.persist(path)?)
    };
    put().with_context(|| format!("cannot write {}", path.display()))
}

/// Runs one of the packages' scripts, for an installation under [`LOCAL`].
pub fn run_script(script: &str, argument: &str) -> anyhow::Result<()> {
    let script = under(LOCAL, script);
    let status = Command::new("/bin/sh").args(["-c", &script, "gpoolctl", argument]).status()?;
    ensure!(status.success(), "setting the service up or taking it down failed, as said above");
    Ok(())
}

fn under(prefix: &str, script: &str) -> String {
    script.replace("\nprefix=/usr\n", &format!("\nprefix={prefix}\n"))
}

pub fn require_root(command: &str) -> anyhow::Result<()> {
    ensure!(
        nix::unistd::geteuid().is_root(),
        "only root can do that. Run `sudo {} {command}`",
        env::current_exe()?.display()
    );
    Ok(())
}

/// A package's files are its package manager's to change.
pub fn require_no_package() -> anyhow::Result<()> {
    ensure!(
        !Path::new(PACKAGED).join("lib/gpool/libgpool.so").exists(),
        "gpool is installed from a package. Upgrade or remove it with apt or dnf"
    );
    Ok(())
}
