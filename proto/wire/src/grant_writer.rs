//! Writing in the folder of grants, as Slurm's hooks and the device plugin do. The shim is built
//! without it.

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::Context;

use crate::grant::{FOLDER, GPUS};

pub fn make_folder(folder: &str, mode: u32) -> anyhow::Result<()> {
    fs::create_dir_all(folder)
        .and_then(|()| fs::set_permissions(folder, Permissions::from_mode(mode)))
        .with_context(|| format!("cannot write in {folder}, as only root can"))
}

/// Ordinary users can reserve nothing on these.
pub fn list_gpus<'a>(uuids: impl Iterator<Item = &'a str>) -> anyhow::Result<()> {
    let list: String = uuids.map(|uuid| format!("{uuid}\n")).collect();
    replace(&Path::new(FOLDER).join(GPUS), &list, 0o644)
}

/// A reader sees the old file or the new one, whole. The path must be within [`FOLDER`].
pub fn replace(path: &Path, text: &str, mode: u32) -> anyhow::Result<()> {
    let write = || -> io::Result<()> {
        let mut draft = tempfile::NamedTempFile::new_in(FOLDER)?;
        draft.write_all(text.as_bytes())?;
        draft.as_file().set_permissions(Permissions::from_mode(mode))?;
        Ok(draft.persist(path).map(drop)?)
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}
