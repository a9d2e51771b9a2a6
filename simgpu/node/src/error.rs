use std::io;
use std::path::PathBuf;

/// Why a node could not be created or used.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot simulate this node: {0}")]
    Config(String),
    #[error("cannot {action} the simulated node at {}: {cause}", path.display())]
    File { action: &'static str, path: PathBuf, cause: io::Error },
    #[error("{} is not a simulated node of this version; create it again", .0.display())]
    Foreign(PathBuf),
    #[error("{} is not set, so there is no simulated node", crate::NODE_ENV)]
    Unset,
    #[error("the simulated node has room for {} processes, and is full", crate::layout::SEATS)]
    Crowded,
    #[error("errors can be requested of at most {} calls", crate::inject::REQUESTS)]
    TooManyRequests,
}
