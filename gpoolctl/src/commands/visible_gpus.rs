//! Only CUDA knows how it numbers the GPUs. Starting CUDA leaves threads and descriptors behind, so
//! the other commands ask it in a process of its own.

use std::env;
use std::io::{self, Write};
use std::process::Command;

use anyhow::bail;

pub fn run() -> anyhow::Result<()> {
    Ok(writeln!(io::stdout(), "{}", gpool_load::visible_gpus()?.join("\n"))?)
}

pub fn ask() -> anyhow::Result<Vec<String>> {
    let output = Command::new(env::current_exe()?).arg("visible-gpus").output()?;
    let uuids: Vec<_> =
        String::from_utf8_lossy(&output.stdout).split_whitespace().map(String::from).collect();
    if uuids.is_empty() {
        bail!(
            "{}",
            String::from_utf8_lossy(&output.stderr).trim().trim_start_matches("gpoolctl: ")
        );
    }
    Ok(uuids)
}
