//! Arguments that several commands share.

use std::io::{self, Write};
use std::str::FromStr;
use std::time::Duration;

use gpool_api::quantity::{Invalid, Size};
use serde::Serialize;

/// A quantity, or `none`.
#[derive(Clone, Copy)]
pub struct OrNone<T>(pub Option<T>);

impl<T: FromStr> FromStr for OrNone<T> {
    type Err = T::Err;

    fn from_str(text: &str) -> Result<Self, T::Err> {
        if text.eq_ignore_ascii_case("none") {
            Ok(Self(None))
        } else {
            text.parse().map(|value| Self(Some(value)))
        }
    }
}

/// A size that cannot be a part of a GPU.
pub fn bytes(text: &str) -> Result<u64, String> {
    match text.parse() {
        Ok(Size::Bytes(bytes)) => Ok(bytes),
        Err(Invalid::NoUnit) => Err("a size needs a unit; write it as 12G or 512M".into()),
        _ => Err("it is not a size; write one as 12G, 512M or 1.5G".into()),
    }
}

/// A time of up to a day, so that sums of such times cannot overflow.
pub fn time(text: &str) -> Result<Duration, String> {
    let time = humantime::parse_duration(text).ok().filter(|time| time.as_secs() <= 86_400);
    time.ok_or("write a time of up to a day, with its unit: 500us, 20ms or 10s".into())
}

#[derive(Clone, Copy, clap::Args)]
pub struct Format {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

impl Format {
    pub fn print<T: Serialize>(
        self,
        data: &T,
        text: impl FnOnce(&T) -> String,
    ) -> anyhow::Result<()> {
        let output = if self.json { serde_json::to_string_pretty(data)? } else { text(data) };
        Ok(writeln!(io::stdout(), "{}", output.trim_end())?)
    }
}
