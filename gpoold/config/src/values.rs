//! Values in the config file that are not TOML's own.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::net::SocketAddr;
use std::str::FromStr;
use std::time::Duration;

use gpool_api::priority::Priority;
use gpool_api::quantity::Size;
use serde::{Deserialize, Deserializer, de};

/// Reads a value as the command line would.
pub fn parsed<'de, D: Deserializer<'de>, T: FromStr<Err: Display>>(from: D) -> Result<T, D::Error> {
    read(from, str::parse)
}

pub fn or_none<'de, D: Deserializer<'de>, T: FromStr<Err: Display>>(
    from: D,
) -> Result<Option<T>, D::Error> {
    read(from, |text| (!text.eq_ignore_ascii_case("none")).then(|| text.parse()).transpose())
}

pub fn time<'de, D: Deserializer<'de>>(from: D) -> Result<Duration, D::Error> {
    read(from, |text| {
        let time = humantime::parse_duration(text).ok().filter(|time| time.as_secs() <= 86_400);
        time.ok_or("write a time of up to a day, with its unit: 10s or 5m")
    })
}

pub fn span<'de, D: Deserializer<'de>>(from: D) -> Result<Duration, D::Error> {
    read(from, gpool_api::span::parse)
}

pub fn address<'de, D: Deserializer<'de>>(from: D) -> Result<SocketAddr, D::Error> {
    read(from, |text| {
        let address = text.replace("localhost:", "127.0.0.1:").parse();
        address.map_err(|_| "write an IP address and a port: 127.0.0.1:9835 or [::]:9835")
    })
}

/// A directory service that is down must not keep the daemon from starting, so that counts as yes.
pub fn is_unix_group(name: &str) -> bool {
    !matches!(nix::unistd::Group::from_name(name), Ok(None))
}

pub fn known_group<'de, D: Deserializer<'de>>(from: D) -> Result<Option<String>, D::Error> {
    let name = String::deserialize(from)?;
    match is_unix_group(&name) {
        true => Ok(Some(name)),
        false => Err(de::Error::custom(format!("there is no group named {name:?}"))),
    }
}

pub fn priorities<'de, D: Deserializer<'de>>(
    from: D,
) -> Result<BTreeMap<String, Priority>, D::Error> {
    #[derive(Deserialize)]
    struct Named(#[serde(deserialize_with = "parsed")] Priority);
    let named = BTreeMap::<String, Named>::deserialize(from)?;
    Ok(named.into_iter().map(|(name, Named(priority))| (name, priority)).collect())
}

pub fn ceilings<'de, D: Deserializer<'de>>(
    from: D,
) -> Result<BTreeMap<String, Option<Size>>, D::Error> {
    #[derive(Deserialize)]
    struct Named(#[serde(deserialize_with = "or_none")] Option<Size>);
    let named = BTreeMap::<String, Named>::deserialize(from)?;
    Ok(named.into_iter().map(|(name, Named(ceiling))| (name, ceiling)).collect())
}

/// A bare number is read as its text.
fn read<'de, D: Deserializer<'de>, T, E: Display>(
    from: D,
    parse: impl FnOnce(&str) -> Result<T, E>,
) -> Result<T, D::Error> {
    let text = match toml::Value::deserialize(from)? {
        toml::Value::String(text) => text,
        other => other.to_string(),
    };
    parse(&text).map_err(|why| de::Error::custom(format!("bad value {text:?}: {why}")))
}
