//! The contract between `gpoold` and `libgpool`.
//!
//! A process connects to the daemon's socket once for each GPU that it uses, sends a
//! [`handshake::Hello`], and gets back its job's [`page::Page`] for that GPU. From then on the two
//! talk through the page. The socket stays open: a byte on it asks the daemon to look at the page
//! now, and its end tells either side that the other is gone.
//!
//! Running jobs outlive upgrades of the daemon, so nothing here may change its meaning or its
//! place. Add fields to the messages, and take new words of the page from the reserved ones.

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

/// Where the daemon listens unless it is told otherwise.
pub const DEFAULT_SOCKET: &str = "/run/gpool/gpoold.sock";
