//! `gpoold`'s settings: its flags, and its config file. `config/gpoold.toml` describes each key.

#![forbid(unsafe_code)]

mod args;
mod values;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fmt, fs, io};

use anyhow::{anyhow, bail};
use gpool_api::priority::Priority;
use gpool_api::quantity::{Share, Size};
use serde::Deserialize;

pub use self::args::Args;
use self::values::{known_group, parsed, priorities, size_or_none, time};

pub const DEFAULT_PATH: &str = "/etc/gpool/gpoold.toml";
pub const PATH_VARIABLE: &str = "GPOOL_CONFIG";

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub socket: PathBuf,
    pub state_dir: PathBuf,
    #[serde(deserialize_with = "parsed")]
    pub log_level: tracing::Level,
    #[serde(deserialize_with = "known_group")]
    pub admin_group: Option<String>,
    pub mode: Mode,
    pub when_down: WhenDown,
    pub memory: Memory,
    pub users: Users,
    pub unmanaged: Unmanaged,
    pub health: Health,
    pub slurm: Slurm,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    Enforce,
    Observe,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum WhenDown {
    Run,
    Fail,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Memory {
    #[serde(deserialize_with = "parsed")]
    pub headroom: Size,
    #[serde(deserialize_with = "parsed")]
    pub context: Size,
    #[serde(deserialize_with = "size_or_none")]
    pub ceiling: Option<Size>,
}

/// What one ordinary user may have.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Users {
    #[serde(deserialize_with = "parsed")]
    pub max_share: Share,
    #[serde(deserialize_with = "parsed")]
    pub max_memory: Size,
    pub max_jobs: usize,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Unmanaged {
    pub action: Action,
    #[serde(deserialize_with = "time")]
    pub grace: Duration,
    pub allow: Vec<String>,
    pub allow_users: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Report,
    Stop,
    Kill,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Health {
    pub job_xids: Vec<u64>,
}

/// Read by Slurm's hooks, for each job.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Slurm {
    #[serde(deserialize_with = "priorities")]
    pub qos_priority: BTreeMap<String, Priority>,
    #[serde(deserialize_with = "priorities")]
    pub partition_priority: BTreeMap<String, Priority>,
    pub report_to: Vec<ReportTo>,
}

/// Where an ended job's usage is put, for its owner to read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ReportTo {
    Stderr,
    AdminComment,
}

impl Default for Slurm {
    fn default() -> Self {
        let (qos_priority, partition_priority) = Default::default();
        Self { qos_priority, partition_priority, report_to: vec![ReportTo::Stderr] }
    }
}

impl Default for Config {
    fn default() -> Self {
        Self {
            socket: gpool_wire::DEFAULT_SOCKET.into(),
            state_dir: "/var/lib/gpool".into(),
            log_level: tracing::Level::INFO,
            admin_group: None,
            mode: Mode::Enforce,
            when_down: WhenDown::Run,
            memory: Memory::default(),
            users: Users::default(),
            unmanaged: Unmanaged::default(),
            health: Health::default(),
            slurm: Slurm::default(),
        }
    }
}

impl Default for Memory {
    fn default() -> Self {
        let ceiling = Some(Size::Part(Share::HALF));
        Self { headroom: Size::Bytes(256 << 20), context: Size::Bytes(384 << 20), ceiling }
    }
}

impl Default for Users {
    fn default() -> Self {
        Self { max_share: Share::HALF, max_memory: Size::Part(Share::HALF), max_jobs: 512 }
    }
}

impl Default for Unmanaged {
    fn default() -> Self {
        let allow = "X Xorg Xwayland gnome-shell kwin_wayland kwin_x11 nv-hostengine dcgm-exporter";
        Self {
            action: Action::Report,
            grace: Duration::from_secs(10),
            allow: allow.split(' ').map(String::from).collect(),
            allow_users: Vec::new(),
        }
    }
}

impl Default for Health {
    fn default() -> Self {
        Self { job_xids: vec![13, 31, 43, 45, 68, 109] }
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Enforce { "enforce" } else { "observe" })
    }
}

impl Config {
    /// Reads the named file, which must exist, or else the default one, which need not.
    pub fn load(named: Option<&Path>) -> anyhow::Result<Self> {
        let path = named.unwrap_or(Path::new(DEFAULT_PATH));
        let bytes = match fs::read(path) {
            Ok(bytes) => bytes,
            Err(error) if error.kind() == io::ErrorKind::NotFound && named.is_none() => Vec::new(),
            Err(error) => bail!(
                "cannot read the config file {}: {error}. Check the path and its permissions; \
                 gpoold needs no config file",
                path.display()
            ),
        };
        Self::parse(&bytes).map_err(|(line, why)| {
            anyhow!("{}, line {line}: {why}. Correct that line, or remove it", path.display())
        })
    }

    /// An observer turns no job away.
    pub fn fails_when_down(&self) -> bool {
        self.when_down == WhenDown::Fail && self.mode == Mode::Enforce
    }

    /// An error has the line's number and what is wrong with it.
    fn parse(bytes: &[u8]) -> Result<Self, (usize, String)> {
        let line_at = |offset| 1 + bytes.iter().take(offset).filter(|byte| **byte == b'\n').count();
        let text = str::from_utf8(bytes).map_err(|error| {
            (line_at(error.valid_up_to()), "this is not UTF-8 text; save the file as UTF-8".into())
        })?;
        toml::from_str(text).map_err(|error| {
            let line = line_at(error.span().map_or(0, |span| span.start));
            let why = error.message().trim().replace('\n', "; ");
            (line, why.replace(char::is_control, "\u{fffd}"))
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn the_shipped_file_shows_the_defaults() {
        let shipped = include_str!("../../../config/gpoold.toml");
        assert_eq!(Config::parse(shipped.as_bytes()).unwrap(), Config::default());

        // Settings are commented out with no space after the `#`.
        let settings: Vec<_> = shipped
            .lines()
            .filter(|line| !line.starts_with("# ") && !line.contains("admin_group"))
            .map(|line| line.trim_start_matches('#'))
            .collect();
        assert_eq!(settings.iter().filter(|line| line.contains('=')).count(), 19);
        assert_eq!(Config::parse(settings.join("\n").as_bytes()).unwrap(), Config::default());
    }

    #[test]
    fn windows_editors_change_nothing() {
        let config = Config::parse(b"\xef\xbb\xbf[users]\r\nmax_share = 0.25\r\n").unwrap();
        assert_eq!(config.users.max_share, "25%".parse().unwrap());
    }

    #[test]
    fn faults_have_a_line_and_a_cause() {
        for (text, line, cause) in [
            (&b"\nsockit = 'a'"[..], 2, "unknown field `sockit`, expected one of `socket`"),
            (b"[users]\n\nmax_share = '130%'", 3, "\"130%\": it is more than the whole GPU"),
            (b"[memory]\nheadroom = 256", 2, "a size needs a unit"),
            (b"log_level = 'loud'", 1, "\"debug\""),
            (b"admin_group = 'no-such-group'", 1, "no group named \"no-such-group\""),
            (b"mode = 'watch'", 1, "expected `enforce` or `observe`"),
            (b"[unmanaged]\naction = 'ban'", 2, "`report`, `stop`, `kill`"),
            (b"[unmanaged]\ngrace = 10", 2, "with its unit"),
            (b"[users]\nmax_jobs = -1", 2, "-1"),
            (b"[slurm]\nqos_priority = { low = 'idle' }", 2, "background"),
            (b"[slurm]\nreport_to = ['mail']", 2, "`stderr` or `admin_comment`"),
            (b"\xff\xfes\0", 1, "save the file as UTF-8"),
        ] {
            let fault = Config::parse(text).unwrap_err();
            assert!(fault.0 == line && fault.1.contains(cause), "{fault:?}");
        }
    }

    const LINE: &str = "(mode|ceiling|grace|max_jobs|max_share|job_xids|\"\\\\u001b\"|.) ?= ?\
                        ([\"'\\[]?[0-9a-zG%./ ,-]{0,9}[\"'\\]]?|.{0,4})|\\[(memory|users|unmanaged|health|.)\\]?";

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, failure_persistence: None, ..Default::default() })]

        #[test]
        fn any_file_is_read_or_gets_one_printable_line_of_blame(lines in vec(LINE, 0..4)) {
            if let Err((line, why)) = Config::parse(lines.join("\n").as_bytes()) {
                prop_assert!((1..=lines.len()).contains(&line));
                prop_assert!(!why.is_empty() && !why.contains(char::is_control));
            }
        }
    }
}
