//! Prints a trace as a table: `cargo run -p gpool-trace --example to_csv profile.json.gz`.

use std::io::{self, Write};

use anyhow::Context;
use gpool_trace::Trace;

fn main() -> anyhow::Result<()> {
    let path = std::env::args_os().nth(1).context("name a trace")?;
    Ok(io::stdout().write_all(Trace::read(path.as_ref())?.to_csv().as_bytes())?)
}
