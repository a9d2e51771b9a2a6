//! `selftest`'s two jobs: one leaves a word in the memory that it frees, and the next looks for it.

use std::io::{self, Write};

use gpool_load::Burner;

pub const MEBIBYTES: u64 = 256;

#[derive(clap::Args)]
pub struct Args {
    word: u32,
    /// Fill the memory with the word first
    #[arg(long)]
    fill: bool,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let count = Burner::open()?.count_in_new_memory(MEBIBYTES, args.word, args.fill)?;
    Ok(writeln!(io::stdout(), "{count}")?)
}
