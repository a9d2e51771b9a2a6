//! `gpoold`'s settings: its flags, and its config file. `config/gpoold.toml` describes each key.

#![forbid(unsafe_code)]

mod args;
mod groups;
mod profiles;
mod values;

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fmt, fs, io};

use anyhow::{anyhow, bail};
use gpool_api::priority::Priority;
use gpool_api::quantity::{Share, Size};
use serde::Deserialize;

pub use self::args::Args;
pub use self::groups::Group;
pub use self::profiles::{Choice, NoSuchProfile, Terms};
use self::values::{address, ceilings, known_group, or_none, parsed, priorities, span, time};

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
    pub default_profile: String,
    #[serde(deserialize_with = "span")]
    pub idle_after: Duration,
    pub memory: Memory,
    pub users: Users,
    pub groups: BTreeMap<String, Group>,
    pub profiles: BTreeMap<String, Terms>,
    pub history: History,
    pub metrics: Metrics,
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
    #[serde(deserialize_with = "or_none")]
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
    #[serde(deserialize_with = "or_none")]
    pub memory_ceiling: Option<Size>,
    /// The exceptions, by name or number.
    #[serde(deserialize_with = "ceilings")]
    pub memory_ceilings: BTreeMap<String, Option<Size>>,
}

impl Users {
    pub fn ceiling_of(&self, user: &str, uid: u32) -> Option<Size> {
        let own = self.memory_ceilings.iter().find(|(it, _)| names_user(it, user, uid));
        own.map_or(self.memory_ceiling, |(_, ceiling)| *ceiling)
    }
}

/// Whether `text` is this user's name or number.
pub fn names_user(text: &str, user: &str, uid: u32) -> bool {
    text == user || text.parse() == Ok(uid)
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct History {
    #[serde(deserialize_with = "span")]
    pub keep: Duration,
    pub max_records: u64,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Metrics {
    pub enabled: bool,
    #[serde(deserialize_with = "address")]
    pub listen: SocketAddr,
}

impl Metrics {
    pub fn address(&self) -> Option<SocketAddr> {
        self.enabled.then_some(self.listen)
    }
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
            default_profile: profiles::NONE.into(),
            idle_after: Duration::from_secs(60),
            groups: BTreeMap::new(),
            profiles: BTreeMap::new(),
            history: History::default(),
            metrics: Metrics::default(),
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
        Self {
            max_share: Share::HALF,
            max_memory: Size::Part(Share::HALF),
            max_jobs: 512,
            memory_ceiling: None,
            memory_ceilings: BTreeMap::new(),
        }
    }
}

impl Default for History {
    fn default() -> Self {
        Self { keep: Duration::from_secs(90 * 86_400), max_records: 250_000 }
    }
}

impl Default for Metrics {
    fn default() -> Self {
        Self { enabled: false, listen: (Ipv4Addr::LOCALHOST, 9835).into() }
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
        let blame = |span: Option<Range<usize>>, why: &str| {
            let why = why.trim().replace('\n', "; ").replace(char::is_control, "\u{fffd}");
            (line_at(span.map_or(0, |span| span.start)), why)
        };
        let config: Self = toml::from_str(text).map_err(|it| blame(it.span(), it.message()))?;
        config.check().map_err(|(path, why)| blame(span_of(text, &path), &why))?;
        Ok(config)
    }

    /// Finds the faults that no one value shows. An error has the path of a key, and what is wrong.
    fn check(&self) -> Result<(), (Vec<&str>, String)> {
        groups::check(&self.groups).map_err(|(name, why)| (vec!["groups", name], why))?;
        if self.profiles.contains_key(profiles::NONE) {
            let why = "the name \"none\" is kept for having no profile";
            return Err((vec!["profiles", profiles::NONE], why.into()));
        }
        let default = self.terms(&Choice::default());
        default.map(drop).map_err(|why| (vec!["default_profile"], why.to_string()))
    }
}

/// Where a key is in the file.
fn span_of(text: &str, path: &[&str]) -> Option<Range<usize>> {
    let document = toml::de::DeTable::parse(text).ok()?;
    let (last, tables) = path.split_last()?;
    let table = tables
        .iter()
        .try_fold(document.get_ref(), |it, name| it.get(*name)?.get_ref().as_table())?;
    Some(table.get_key_value(*last)?.0.span())
}

#[cfg(test)]
mod tests;
