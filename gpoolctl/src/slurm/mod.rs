//! What gpool does on a Slurm node.
//!
//! The Prolog asks the `controller` what a job was given, finds those GPUs in the node's `layout`, and
//! leaves a grant in the `folder`, which the daemon and the shim read. The Epilog takes it away. `watch`
//! stands in for either. `snippets` and `checks` are for setting all this up.

pub mod checks;
mod conf;
mod controller;
pub mod epilog;
mod folder;
mod hostlist;
mod latecomers;
mod layout;
pub mod prolog;
mod record;
pub mod snippets;
pub mod task_prolog;
pub mod watch;

use std::env;

use anyhow::Context;

pub use self::conf::Cluster;

fn variable(name: &str) -> Option<String> {
    env::var_os(name)
        .map(|value| value.to_string_lossy().into())
        .filter(|it: &String| !it.is_empty())
}

fn number<T: std::str::FromStr>(name: &str) -> anyhow::Result<T> {
    let number = variable(name).and_then(|value| value.parse().ok());
    number.with_context(|| format!("{name} is not a number. This command is for Slurm to run"))
}
