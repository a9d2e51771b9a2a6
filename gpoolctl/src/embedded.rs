//! The libraries inside `gpoolctl`, and where they are put so that the loader can find them.
//!
//! Each build has a folder named for its contents, and files arrive there by rename, so a library that
//! a running job has mapped is never overwritten.

use std::env;
use std::ffi::{OsStr, OsString};
use std::fs::{self, DirBuilder, Permissions};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::bail;
use nix::sys::statvfs::{FsFlags, statvfs};
use nix::unistd::geteuid;

pub const SHIM: &[u8] = include_bytes!(env!("SHIM"));
const SIMULATED_CUDA: &[u8] = include_bytes!(env!("SIMULATED_CUDA"));
const SIMULATED_NVML: &[u8] = include_bytes!(env!("SIMULATED_NVML"));
const NULL_CUDA: &[u8] = include_bytes!(env!("NULL_CUDA"));

/// The path of `libgpool.so`.
pub fn shim() -> anyhow::Result<PathBuf> {
    let folder = unpack(concat!("shim-", env!("SHIM_HASH")), &[(&["libgpool.so"], SHIM)])?;
    Ok(folder.join("libgpool.so"))
}

/// A folder that holds the simulated driver under NVIDIA's names.
pub fn simulated_driver() -> anyhow::Result<PathBuf> {
    let name = concat!("simgpu-", env!("SIMULATED_CUDA_HASH"), env!("SIMULATED_NVML_HASH"));
    let cuda = (&["libcuda.so.1", "libcuda.so"][..], SIMULATED_CUDA);
    unpack(name, &[cuda, (&["libnvidia-ml.so.1", "libnvidia-ml.so"], SIMULATED_NVML)])
}

/// A folder that holds a `libcuda.so.1` whose calls take no time.
pub fn null_driver() -> anyhow::Result<PathBuf> {
    unpack(concat!("null-", env!("NULL_CUDA_HASH")), &[(&["libcuda.so.1"], NULL_CUDA)])
}

/// The variable's value, with `path` first and nowhere else.
pub fn prepended(variable: &str, path: &Path) -> OsString {
    let existing = env::var_os(variable).unwrap_or_default();
    let others = existing.as_bytes().split(|byte| *byte == b':').map(OsStr::from_bytes);
    let mut value = path.as_os_str().to_owned();
    for other in others.filter(|other| !other.is_empty() && *other != path) {
        value.extend([OsStr::new(":"), other]);
    }
    value
}

/// A file's names, of which the first is real and the rest are links, and its contents.
type Library<'a> = (&'a [&'a str], &'a [u8]);

fn unpack(name: &str, libraries: &[Library<'_>]) -> anyhow::Result<PathBuf> {
    let from_env =
        |variable| env::var_os(variable).map(PathBuf::from).filter(|path| path.is_absolute());
    let cache = from_env("XDG_CACHE_HOME").or_else(|| Some(from_env("HOME")?.join(".cache")));
    let own = format!("gpool-{}", geteuid());
    let homes = [
        cache.map(|cache| cache.join("gpool")),
        Some(env::temp_dir().join(&own)),
        Some(Path::new("/var/tmp").join(&own)),
    ];

    let mut failures = Vec::new();
    for home in homes.into_iter().flatten() {
        match unpack_into(&home, name, libraries) {
            Ok(folder) => return Ok(folder),
            Err(error) => failures.push(format!("{}: {error}", home.display())),
        }
    }
    bail!(
        "there is nowhere to put gpool's libraries ({}). Set XDG_CACHE_HOME to a folder of your own",
        failures.join("; ")
    )
}

fn unpack_into(home: &Path, name: &str, libraries: &[Library<'_>]) -> io::Result<PathBuf> {
    if home.as_os_str().as_bytes().iter().any(|byte| b" :;$\t\n".contains(byte)) {
        return Err(io::Error::other(
            "the loader cannot take a path with a space, colon or $ in it",
        ));
    }
    // Under sudo, HOME can be another user's. Root must neither trust it nor leave its files there.
    let nearest = home.ancestors().find_map(|folder| fs::metadata(folder).ok());
    if nearest.is_some_and(|folder| folder.uid() != geteuid().as_raw() && folder.uid() != 0) {
        return Err(io::Error::other("it belongs to another user"));
    }
    let mut folders = DirBuilder::new();
    folders.recursive(true).mode(0o755).create(home)?;
    let facts = fs::symlink_metadata(home)?;
    if !facts.is_dir() || facts.uid() != geteuid().as_raw() || facts.mode() & 0o022 != 0 {
        return Err(io::Error::other("other users can write there"));
    }
    if statvfs(home)?.flags().contains(FsFlags::ST_NOEXEC) {
        return Err(io::Error::other("it is mounted noexec"));
    }

    let folder = home.join(name);
    folders.create(&folder)?;
    for (names, contents) in libraries {
        let path = folder.join(names[0]);
        if fs::read(&path).ok().as_deref() != Some(contents) {
            let mut file = tempfile::NamedTempFile::new_in(&folder)?;
            file.write_all(contents)?;
            file.as_file().set_permissions(Permissions::from_mode(0o555))?;
            file.persist(&path)?;
        }
        for alias in &names[1..] {
            match std::os::unix::fs::symlink(names[0], folder.join(alias)) {
                Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error),
                _ => {}
            }
        }
    }
    Ok(folder)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_damaged_library_is_replaced_and_never_overwritten() {
        let home = tempfile::tempdir().unwrap();
        let unpack = |contents| unpack_into(home.path(), "v", &[(&["a", "b"], contents)]).unwrap();
        let path = unpack(b"old").join("b");
        let mapped = fs::File::open(&path).unwrap();
        unpack(b"new");
        assert_eq!(fs::read(&path).unwrap(), b"new");
        assert_eq!(io::read_to_string(mapped).unwrap(), "old");
    }

    #[test]
    fn unsafe_and_unloadable_folders_are_passed_over() {
        let home = tempfile::tempdir().unwrap();
        assert!(unpack_into(&home.path().join("a b"), "v", &[]).is_err());
        fs::set_permissions(home.path(), Permissions::from_mode(0o777)).unwrap();
        assert!(unpack_into(home.path(), "v", &[]).is_err());
    }
}
