use gpool_api::v1::change_job_request::Change;

use crate::args::Format;

#[derive(clap::Args)]
pub struct Args {
    job: String,
    #[command(flatten)]
    format: Format,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    super::change(&args.job, Change::Paused(true), args.format)
}
