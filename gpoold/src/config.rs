//! The config file. `config/gpoold.toml` describes each key.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::{fs, io};

use anyhow::{anyhow, bail};
use gpool_api::quantity::{Share, Size};
use serde::{Deserialize, Deserializer, de};

const DEFAULT_PATH: &str = "/etc/gpool/gpoold.toml";

#[derive(Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub socket: PathBuf,
    pub state_dir: PathBuf,
    #[serde(deserialize_with = "parsed")]
    pub log_level: tracing::Level,
    #[serde(deserialize_with = "known_group")]
    pub admin_group: Option<String>,
    pub memory: Memory,
    pub users: Users,
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Memory {
    #[serde(deserialize_with = "parsed")]
    pub headroom: Size,
    #[serde(deserialize_with = "parsed")]
    pub context: Size,
}

/// What one ordinary user may reserve on one GPU.
#[derive(Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Users {
    #[serde(deserialize_with = "parsed")]
    pub max_share: Share,
    #[serde(deserialize_with = "parsed")]
    pub max_memory: Size,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            socket: gpool_wire::DEFAULT_SOCKET.into(),
            state_dir: "/var/lib/gpool".into(),
            log_level: tracing::Level::INFO,
            admin_group: None,
            memory: Memory::default(),
            users: Users::default(),
        }
    }
}

impl Default for Memory {
    fn default() -> Self {
        Self { headroom: Size::Bytes(256 << 20), context: Size::Bytes(384 << 20) }
    }
}

impl Default for Users {
    fn default() -> Self {
        Self { max_share: Share::HALF, max_memory: Size::Part(Share::HALF) }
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

    /// An error has the line's number and what is wrong with it.
    fn parse(bytes: &[u8]) -> Result<Self, (usize, String)> {
        let line_at = |offset| 1 + bytes.iter().take(offset).filter(|byte| **byte == b'\n').count();
        let text = str::from_utf8(bytes).map_err(|error| {
            (line_at(error.valid_up_to()), "this is not UTF-8 text; save the file as UTF-8".into())
        })?;
        toml::from_str(text).map_err(|error| {
            let line = line_at(error.span().map_or(0, |span| span.start));
            (line, error.message().trim().replace('\n', "; "))
        })
    }
}

/// Reads a value as the command line would. A bare number is read as its text.
fn parsed<'de, D: Deserializer<'de>, T: FromStr<Err: Display>>(from: D) -> Result<T, D::Error> {
    let text = match toml::Value::deserialize(from)? {
        toml::Value::String(text) => text,
        other => other.to_string(),
    };
    text.parse().map_err(|why| de::Error::custom(format!("bad value {text:?}: {why}")))
}

fn known_group<'de, D: Deserializer<'de>>(from: D) -> Result<Option<String>, D::Error> {
    let name = String::deserialize(from)?;
    match nix::unistd::Group::from_name(&name) {
        // A directory service that is down must not keep the daemon from starting.
        Ok(Some(_)) | Err(_) => Ok(Some(name)),
        Ok(None) => Err(de::Error::custom(format!("there is no group named {name:?}"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_shipped_file_shows_the_defaults() {
        let shipped = include_str!("../../config/gpoold.toml");
        assert_eq!(Config::parse(shipped.as_bytes()).unwrap(), Config::default());

        // Settings are commented out with no space after the `#`.
        let settings: Vec<_> = shipped
            .lines()
            .filter(|line| !line.starts_with("# ") && !line.contains("admin_group"))
            .map(|line| line.trim_start_matches('#'))
            .collect();
        assert_eq!(settings.iter().filter(|line| line.contains('=')).count(), 7);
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
            (b"\xff\xfes\0", 1, "save the file as UTF-8"),
        ] {
            let fault = Config::parse(text).unwrap_err();
            assert!(fault.0 == line && fault.1.contains(cause), "{fault:?}");
        }
    }
}
