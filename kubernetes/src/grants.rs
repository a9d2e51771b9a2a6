//! The containers' grants, in the folder that the daemon follows.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Context;
use gpool_wire::container::{self, Container, GRANTS};
use gpool_wire::grant::{self, FOLDER, Grant};
use gpool_wire::grant_writer::{make_folder, replace};

use crate::slices::Holding;

pub fn prepare() -> anyhow::Result<()> {
    make_folder(FOLDER, 0o755)?;
    make_folder(GRANTS, 0o700)
}

pub fn all() -> anyhow::Result<Vec<(Holding, Grant)>> {
    let grants =
        Grant::read_all(Path::new(FOLDER)).with_context(|| format!("cannot read {FOLDER}"))?;
    Ok(grants
        .into_iter()
        .filter_map(|it| Some((Holding::of_mount(it.mount.as_ref()?)?, it)))
        .collect())
}

pub fn put(holding: &Holding, grant: &Grant) -> anyhow::Result<()> {
    paths(holding).iter().try_for_each(|path| replace(path, &grant.to_string(), 0o644))
}

pub fn remove(holding: &Holding) {
    paths(holding).iter().for_each(|path| drop(fs::remove_file(path)));
}

/// Whether any process is in the container. It must be able to see the host's processes.
pub fn is_in_use(holding: &Holding) -> bool {
    let own = Some(Container::Granted(holding.mount()));
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .any(|pid| container::of(pid) == own)
}

/// The copy that the container mounts, and the one that the daemon reads.
fn paths(holding: &Holding) -> [PathBuf; 2] {
    let mount = holding.mount();
    [
        Path::new(GRANTS).join(&mount),
        Path::new(FOLDER).join(format!("{mount}.{}", grant::EXTENSION)),
    ]
}
