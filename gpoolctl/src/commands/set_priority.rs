use gpool_api::priority::Priority;
use gpool_api::v1::change_job_request::Change;

use crate::args::Format;

#[derive(clap::Args)]
pub struct Args {
    job: String,
    /// interactive, normal or background
    priority: Priority,
    #[command(flatten)]
    format: Format,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let name = args.priority.to_string();
    super::change(&args.job, Change::Priority(name), args.format)
}
