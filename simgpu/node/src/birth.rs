//! Telling a process from those with the same pid in other pid namespaces. A real driver knows each
//! by the kernel's own number, and a simulated one can only ask the process.

use std::fs;
use std::os::unix::fs::MetadataExt;

use crate::words::words;

/// Its pid namespace, and the clock tick at which it started, in half a word each.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Birth(u64);

words!(Birth { 0 });

impl Birth {
    pub(crate) fn own() -> Self {
        Self(u64::from(namespace()) << 32 | u64::from(tick("self").unwrap_or(0)))
    }

    /// The pid that the caller knows the process by, given the one that it knows itself by.
    pub fn translate(self, pid: u32) -> Option<u32> {
        if (self.0 >> 32) as u32 == namespace() {
            return Some(pid);
        }
        let is_it = |seen: &u32| {
            let innermost = || {
                let status = fs::read_to_string(format!("/proc/{seen}/status")).ok()?;
                status
                    .lines()
                    .find(|line| line.starts_with("NSpid:"))?
                    .rsplit('\t')
                    .next()?
                    .parse()
                    .ok()
            };
            tick(&seen.to_string()) == Some(self.0 as u32) && innermost() == Some(pid)
        };
        let entries = fs::read_dir("/proc").ok()?.flatten();
        entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).find(is_it)
    }
}

fn namespace() -> u32 {
    fs::metadata("/proc/self/ns/pid").map_or(0, |file| file.ino() as u32)
}

fn tick(pid: &str) -> Option<u32> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    let after_name = String::from_utf8_lossy(stat.rsplit(|byte| *byte == b')').next()?);
    after_name.split_whitespace().nth(19)?.parse::<u64>().ok().map(|tick| tick as u32)
}
