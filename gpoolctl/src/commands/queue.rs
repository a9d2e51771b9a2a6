use crate::args::Format;
use crate::client::Client;
use crate::render;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    format: Format,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    args.format.print(&Client::from_env().queue()?, render::queue)
}
