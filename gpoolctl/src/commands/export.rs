use std::io::{self, Write};

use crate::client::Client;

#[derive(clap::Args)]
pub struct Args {
    /// It always does
    #[arg(long, hide = true)]
    json: bool,
}

pub fn run(_: Args) -> anyhow::Result<()> {
    Ok(writeln!(io::stdout(), "{}", Client::from_env().export()?)?)
}
