use gpool_api::quantity::Share;
use gpool_api::v1::change_job_request::Change;

use crate::args::Format;

#[derive(clap::Args)]
pub struct Args {
    job: String,
    /// Such as 30%, 0.3 or 1/4
    #[arg(allow_hyphen_values = true)]
    share: Share,
    #[command(flatten)]
    format: Format,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    super::change(&args.job, Change::Share(args.share.fraction()), args.format)
}
