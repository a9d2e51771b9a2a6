use gpool_api::quantity::Share;
use gpool_api::v1::change_job_request::{Cap, Change};

use crate::args::{Format, OrNone};

#[derive(clap::Args)]
pub struct Args {
    job: String,
    /// Such as 50%, or none
    #[arg(allow_hyphen_values = true)]
    cap: OrNone<Share>,
    #[command(flatten)]
    format: Format,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let cap = Cap { fraction: args.cap.0.map(Share::fraction) };
    super::change(&args.job, Change::Cap(cap), args.format)
}
