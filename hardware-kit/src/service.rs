//! What the service assumes of the driver.

use anyhow::{Context, ensure};

use crate::kit::{Kit, Verdict};

pub fn residue(kit: &Kit) -> anyhow::Result<Verdict> {
    let count = |line| kit.run(&mut kit.gpoolctl(Some(""), line))?.json();
    let (written, found) = (count("residue 3735928559 --fill")?, count("residue 3735928559")?);
    ensure!(written != 0 && found == 0, "{found} of {written} words were still there");
    Ok(Verdict::Passed(format!("none of {written} words was found")))
}

/// A drain is the kit's own daemon's affair, and changes nothing on the card.
pub fn drain(kit: &Kit) -> anyhow::Result<Verdict> {
    let ask = |line: &str| kit.run(&mut kit.gpoolctl(None, &format!("{line} --json")))?.json();
    let status = ask("status")?;
    let uuid = status["gpus"][0]["uuid"].as_str().context("status has no GPU")?;
    let drained = ask(&format!("drain {uuid}"));
    ask(&format!("undrain {uuid}"))?;
    let gpu = &drained?["gpus"][0];
    ensure!(gpu["released"] == true, "it still holds {gpu}");
    Ok(Verdict::Passed("yes".into()))
}
