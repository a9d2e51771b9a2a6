use crate::args::Format;
use crate::client::Client;
use crate::render;

#[derive(clap::Args)]
pub struct Args {
    /// Show only this job
    job: Option<String>,
    #[command(flatten)]
    format: Format,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    args.format.print(&Client::from_env().status(args.job)?, render::status)
}
