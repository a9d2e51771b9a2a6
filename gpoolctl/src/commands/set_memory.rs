use gpool_api::quantity::Size;
use gpool_api::v1::change_job_request::Change;

use crate::args::{Format, OrNone};

#[derive(clap::Args)]
pub struct Args {
    job: String,
    /// Such as 12G or 25%, or none. Lowering it frees nothing by force
    #[arg(allow_hyphen_values = true)]
    size: OrNone<Size>,
    #[command(flatten)]
    format: Format,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    super::change(&args.job, Change::Memory(Size::to_message(args.size.0)), args.format)
}
