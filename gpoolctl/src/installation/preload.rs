//! The shim's entry in `/etc/ld.so.preload`.
//!
//! The entry has `$PLATFORM` in it, which each program's loader replaces. So a 32-bit program finds a
//! library of its own kind, which is empty, and does not complain of the 64-bit shim.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

use anyhow::{Context, ensure};
use gpool_wire::node_wide::{PRELOAD_FILE, entries, is_shim};

use super::{Content, put};

/// What glibc may call this kind of machine.
const PLATFORMS: [&[&str]; 2] = match cfg!(target_arch = "x86_64") {
    true => [&["x86_64", "haswell", "xeon_phi"], &["i586", "i686"]],
    false => [&[env::consts::ARCH], &[]],
};

pub fn files() -> impl Iterator<Item = (String, Content)> {
    let path = |platform| format!("lib/gpool/{platform}/libgpool.so");
    let [native, narrow] = PLATFORMS.map(|platforms| platforms.iter().map(path));
    let native = native.map(|path| (path, Content::Link("../libgpool.so")));
    native.chain(narrow.map(|path| (path, Content::Data(empty_i386_library()))))
}

/// The entry for an installed shim, which has been seen to be safe for every program to load.
pub fn vetted_entry(folder: &Path) -> anyhow::Result<String> {
    let shim = fs::canonicalize(folder.join("libgpool.so"))?;
    for path in shim.ancestors() {
        let facts = fs::metadata(path)?;
        ensure!(
            facts.uid() == 0 && facts.mode() & 0o022 == 0 && facts.mode() & 0o004 != 0,
            "root's programs would load the shim too, so {0} must be readable by all, and only root's \
             to write. Run `chown root {0}` and `chmod go-w,a+rX {0}`",
            path.display()
        );
    }
    let entry = format!("{}/$PLATFORM/libgpool.so", folder.display());
    check_loads(&entry)?;
    Ok(entry)
}

/// The loader only warns of a library that it cannot preload.
pub fn check_loads(library: &str) -> anyhow::Result<()> {
    let tried = Command::new("/bin/sh").args(["-c", ":"]).env("LD_PRELOAD", library).output()?;
    ensure!(
        tried.status.success() && tried.stderr.is_empty(),
        "{library} does not load ({}): {}. Install gpool again",
        tried.status,
        String::from_utf8_lossy(&tried.stderr).trim()
    );
    Ok(())
}

/// Makes `entry` the only shim in the list, or leaves none. Says whether that changed anything.
pub fn set(entry: Option<&str>) -> anyhow::Result<bool> {
    let path = fs::canonicalize(PRELOAD_FILE).unwrap_or(PathBuf::from(PRELOAD_FILE));
    let old = match fs::read(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
        read => read.with_context(|| format!("cannot read {PRELOAD_FILE}"))?,
    };
    // Byte for character, so that other entries keep their bytes whatever their encoding.
    let old: String = old.into_iter().map(char::from).collect();
    let new = edited(&old, entry);
    if new == old {
        return Ok(false);
    } else if new.is_empty() && path == Path::new(PRELOAD_FILE) {
        fs::remove_file(&path).with_context(|| format!("cannot remove {PRELOAD_FILE}"))?;
    } else {
        put(&path, &Content::Data(new.chars().map(|c| c as u8).collect()))?;
    }
    Ok(true)
}

fn edited(list: &str, entry: Option<&str>) -> String {
    if entries(list).filter(|it| is_shim(it)).eq(entry) {
        return list.into();
    }
    let without_shims = |line: &str| {
        let shims: Vec<_> = entries(line).filter(|it| is_shim(it)).collect();
        let rest = shims.iter().fold(line.to_owned(), |rest, shim| rest.replacen(shim, "", 1));
        (shims.is_empty() || !rest.trim().is_empty()).then_some(rest)
    };
    let mut new: String = list.split_inclusive('\n').filter_map(without_shims).collect();
    if let Some(entry) = entry {
        let gap = if new.is_empty() || new.ends_with('\n') { "" } else { "\n" };
        new += &format!("{gap}{entry}\n");
    }
    new
}

/// The least that the loader takes for a shared object: one segment, and a table of no symbols.
fn empty_i386_library() -> Vec<u8> {
    const DYNAMIC: u32 = 52 + 3 * 32;
    const HASH: u32 = DYNAMIC + 6 * 8;
    const SYMBOLS: u32 = HASH + 16;
    const STRINGS: u32 = SYMBOLS + 16;
    const END: u32 = STRINGS + 4;
    let halves = |low: u32, high: u32| high << 16 | low;
    let parts: [&[u32]; 7] = [
        // ELFCLASS32, little-endian, version 1.
        &[u32::from_le_bytes(*b"\x7fELF"), 0x01_01_01, 0, 0],
        // ET_DYN for EM_386, with three program headers after these 52 bytes, and no sections.
        &[halves(3, 3), 1, 0, 52, 0, 0, halves(52, 32), halves(3, 40), 0],
        // PT_LOAD, PT_DYNAMIC, and a PT_GNU_STACK that keeps the stack from being executable.
        &[1, 0, 0, 0, END, END, 6, 4096],
        &[2, DYNAMIC, DYNAMIC, DYNAMIC, 48, 48, 6, 4],
        &[0x6474_e551, 0, 0, 0, 0, 0, 6, 16],
        // DT_HASH, DT_STRTAB, DT_SYMTAB, DT_STRSZ, DT_SYMENT and DT_NULL.
        &[4, HASH, 5, STRINGS, 6, SYMBOLS, 10, 1, 11, 16, 0, 0],
        // One empty bucket, the null symbol and the empty string.
        &[1, 1, 0, 0, 0, 0, 0, 0, 0],
    ];
    parts.concat().into_iter().flat_map(u32::to_le_bytes).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_shims_entry_is_touched() {
        const OURS: &str = "/usr/lib/gpool/$PLATFORM/libgpool.so";
        for others in ["", "/a.so\n", "# /x/libgpool.so\n\n/a.so:/b.so\n"] {
            let on = edited(others, Some(OURS));
            assert_eq!(on, format!("{others}{OURS}\n"));
            assert_eq!((edited(&on, Some(OURS)), edited(&on, None)), (on, others.into()));
        }
        assert_eq!(edited("/a.so /old/libgpool.so", Some(OURS)), format!("/a.so \n{OURS}\n"));
    }
}
