//! Node-wide mode is the shim's name in the loader's own list of libraries for every program.

use std::path::Path;

use crate::notice::read_small;

pub const PRELOAD_FILE: &str = "/etc/ld.so.preload";

/// The shim's name in the list, if the mode is on.
pub fn entry() -> Option<String> {
    entries(&read_small(Path::new(PRELOAD_FILE))?).find(|entry| is_shim(entry)).map(String::from)
}

/// The libraries that a list names. The loader splits at white space and colons, and skips comments.
pub fn entries(list: &str) -> impl Iterator<Item = &str> {
    let lines = list.lines().filter_map(|line| line.split('#').next());
    lines.flat_map(|line| line.split([' ', '\t', ':'])).filter(|entry| !entry.is_empty())
}

pub fn is_shim(entry: &str) -> bool {
    entry.ends_with("/libgpool.so")
}
