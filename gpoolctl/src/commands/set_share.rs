use std::time::Duration;

use gpool_api::quantity::Share;
use gpool_api::v1::change_job_request::Change;

use crate::args::Format;
use crate::client::Client;

#[derive(clap::Args)]
pub struct Args {
    job: String,
    /// Such as 30%, 0.3 or 1/4
    #[arg(allow_hyphen_values = true)]
    share: Share,
    /// Go back to the present share after this long, such as 12h
    #[arg(long = "for", value_name = "TIME", value_parser = gpool_api::span::parse)]
    lasts: Option<Duration>,
    #[command(flatten)]
    format: Format,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let (job, share) = (&args.job, args.share.fraction());
    let Some(lasts) = args.lasts else {
        return super::change(job, Change::Share(share), args.format);
    };
    let response = Client::from_env().set_share_for(job, share, lasts)?;
    super::print_change(job, Change::Share(share), &response, args.format)
}
