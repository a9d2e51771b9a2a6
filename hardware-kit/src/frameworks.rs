//! The frameworks that this machine's Python has, with and without gpool.

use std::env;

use anyhow::ensure;

use crate::kit::{Kit, Output, Verdict};

/// The status with which `frameworks.py` says that the machine lacks something.
const LACKING: i32 = 77;

pub fn agrees(kit: &Kit, framework: &str) -> anyhow::Result<Verdict> {
    compare(kit, ["result", framework], "--cap 50% --memory 50%", |bare, managed| {
        ensure!(bare == managed, "{managed} with gpool, and {bare} without");
        Ok(bare.into())
    })
}

/// Work that went past the shim would not be slowed by a cap.
pub fn is_gated(kit: &Kit, library: &str) -> anyhow::Result<Verdict> {
    compare(kit, ["rate", library], "--cap 25%", |bare, capped| {
        let part = 100.0 * capped.parse::<f64>()? / bare.parse::<f64>()?;
        let figures = format!("capped at 25%, it runs at {part:.0}% of its speed");
        ensure!(part < 40.0, "{figures}");
        Ok(figures)
    })
}

fn compare(
    kit: &Kit,
    workload: [&str; 2],
    terms: &str,
    judge: impl FnOnce(&str, &str) -> anyhow::Result<String>,
) -> anyhow::Result<Verdict> {
    let python = env::var_os("PYTHON").unwrap_or_else(|| "python3".into());
    let run = |terms| {
        kit.run(kit.command(terms, &python).arg(kit.folder.join("frameworks.py")).args(workload))
    };
    let result = |output: &Output| {
        Ok::<_, anyhow::Error>(output.text()?.lines().last().unwrap_or_default().to_owned())
    };
    let bare = match run(None) {
        Ok(output) if output.status == Some(LACKING) => {
            return Ok(Verdict::Skipped(output.stdout.trim().into()));
        }
        output => output.and_then(|output| result(&output)),
    };
    match bare {
        Ok(bare) => judge(&bare, &result(&run(Some(terms))?)?).map(Verdict::Passed),
        Err(error) => Ok(Verdict::Skipped(format!("it fails without gpool ({error})"))),
    }
}
