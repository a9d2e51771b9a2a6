//! What the daemon leaves beside its socket, for jobs that start while it is down.
//!
//! It is text with one fact a line. A reader skips lines that it does not know.

use std::fmt;
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Notice {
    /// Whether the site would have a new job fail, and not run, while no daemon answers.
    pub fail_when_down: bool,
    /// The UUID of each of the daemon's GPUs, and the memory ceiling there for a process with no job.
    pub gpus: Vec<(String, Option<u64>)>,
    /// A GPU's UUID, a profile, and the profile's memory limit there. They are for containers.
    pub profiles: Vec<(String, String, u64)>,
}

impl Notice {
    pub fn path(socket: &Path) -> PathBuf {
        socket.with_added_extension("notice")
    }

    /// `None` if no daemon has run at this socket.
    pub fn read(socket: &Path) -> Option<Self> {
        Some(Self::parse(&read_small(&Self::path(socket))?))
    }

    pub fn parse(text: &str) -> Self {
        let mut notice = Self::default();
        for line in text.lines() {
            match line.split(' ').collect::<Vec<_>>()[..] {
                ["profile", uuid, name, limit] => {
                    notice.profiles.extend(limit.parse().map(|it| (uuid.into(), name.into(), it)))
                }
                ["when_down", choice] => notice.fail_when_down = choice == "fail",
                ["gpu", uuid, ceiling] => notice.gpus.push((uuid.into(), ceiling.parse().ok())),
                _ => {}
            }
        }
        notice
    }

    /// The ceiling on a GPU, if the GPU is the daemon's.
    pub fn gpu(&self, uuid: &str) -> Option<Option<u64>> {
        self.gpus.iter().find(|(gpu, _)| gpu == uuid).map(|(_, ceiling)| *ceiling)
    }

    pub fn limit(&self, uuid: &str, profile: &str) -> Option<u64> {
        let found = self.profiles.iter().find(|(gpu, name, _)| gpu == uuid && name == profile);
        found.map(|(.., limit)| *limit)
    }
}

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "when_down {}", if self.fail_when_down { "fail" } else { "run" })?;
        self.gpus.iter().try_for_each(|(uuid, ceiling)| match ceiling {
            Some(bytes) => writeln!(f, "gpu {uuid} {bytes}"),
            None => writeln!(f, "gpu {uuid} none"),
        })?;
        let mut profiles = self.profiles.iter();
        profiles.try_for_each(|(uuid, name, limit)| writeln!(f, "profile {uuid} {name} {limit}"))
    }
}

/// Whatever is at the path, this neither blocks nor reads without end.
pub(crate) fn read_small(path: &Path) -> Option<String> {
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path).ok()?;
    let mut bytes = Vec::new();
    file.take(64 << 10).read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_released_notice_keeps_its_text() {
        let gpus = vec![("GPU-a".into(), Some(5)), ("GPU-b".into(), None)];
        let notice = Notice { fail_when_down: true, gpus, profiles: Vec::new() };
        let released = "when_down fail\ngpu GPU-a 5\ngpu GPU-b none\n";
        assert_eq!(notice.to_string(), released);
        assert_eq!(Notice::parse(&format!("from a later release\n{released}")), notice);
    }

    #[test]
    fn a_profile_has_a_limit_on_each_gpu() {
        let text = "when_down run\nprofile GPU-a half 8\nprofile GPU-b half 4\n";
        let notice = Notice::parse(text);
        assert_eq!([notice.limit("GPU-b", "half"), notice.limit("GPU-b", "all")], [Some(4), None]);
        assert_eq!(notice.to_string(), text);
    }
}
