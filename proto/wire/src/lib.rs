//! The contract between `gpoold` and `libgpool`.
//!
//! A process connects to the daemon's socket once for each GPU that it uses, sends a
//! [`handshake::Hello`], and gets back its job's [`page::Page`] for that GPU. From then on the two
//! talk through the page. The socket stays open: a byte on it asks the daemon to look at the page
//! now, and its end tells either side that the other is gone.
//!
//! Running jobs outlive upgrades of the daemon. So any change to the page takes a new
//! [`handshake::VERSION`], and a shim of another version runs on as it would with no daemon.

pub mod container;
pub mod env;
pub mod fence;
pub mod governed;
pub mod grant;
#[cfg(feature = "grant-writer")]
pub mod grant_writer;
pub mod handshake;
pub mod node_wide;
pub mod notice;
pub mod page;
pub mod size;
pub mod slurm;
pub mod sys;
pub mod time;

/// Where the daemon listens unless it is told otherwise.
pub const DEFAULT_SOCKET: &str = "/run/gpool/gpoold.sock";
