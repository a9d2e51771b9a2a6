use gpool_kubernetes::Options;

use crate::client::Client;

pub fn run(options: Options) -> anyhow::Result<()> {
    let client = Client::from_env();
    gpool_kubernetes::serve(options, move || Ok(client.status(None)?.gpus))
}
