use std::io::{self, Write};
use std::time::Duration;

use gpool_api::{span, v1};

use crate::args::Format;
use crate::client::Client;
use crate::render;

#[derive(clap::Args)]
pub struct Args {
    /// How far back to go, such as 12h, or the day to start at, such as 2030-01-31, in UTC
    #[arg(long, value_name = "TIME", default_value = "7d", value_parser = since)]
    since: Duration,
    /// What each row is
    #[arg(long, default_value = "job", value_parser = ["job", "user", "group", "gpu"])]
    by: String,
    /// Print CSV
    #[arg(long, conflicts_with = "json")]
    csv: bool,
    #[command(flatten)]
    format: Format,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let request =
        v1::GetReportRequest { since_seconds: Some(args.since.as_secs_f64()), by: args.by };
    let report = Client::from_env().report(request)?;
    super::warn(&report.warnings);
    match args.csv {
        true => Ok(io::stdout().write_all(&render::report_csv(&report)?)?),
        false => args.format.print(&report, render::report),
    }
}

fn since(text: &str) -> Result<Duration, &'static str> {
    let mut moments = [text.into(), format!("{text} 00:00:00"), format!("{text}:00")].into_iter();
    match moments.find_map(|it: String| humantime::parse_rfc3339_weak(&it).ok()) {
        Some(moment) => {
            Ok(moment.elapsed().map_err(|_| "that is in the future")?.min(span::LONGEST))
        }
        None if text.contains(['-', '/']) => Err("write a day as 2030-01-31, or a time as 7d"),
        None => span::parse(text),
    }
}
