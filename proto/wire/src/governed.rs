//! GPUs whose jobs only the node's own daemon may have.

use std::path::Path;

use crate::notice::Notice;
use crate::{DEFAULT_SOCKET, grant, node_wide};

/// Why an ordinary user cannot take this GPU to another daemon, if they cannot.
pub fn why(uuid: &str) -> Option<&'static str> {
    if grant::scheduled_gpus(Path::new(grant::FOLDER)).iter().any(|gpu| gpu == uuid) {
        return Some("Slurm or Kubernetes hands out this node's GPUs");
    }
    Notice::read(Path::new(DEFAULT_SOCKET))?.gpu(uuid)?;
    node_wide::entry().map(|_| "node-wide mode is on")
}
