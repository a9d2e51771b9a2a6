//! A shim's connection.

use std::io::{self, IoSlice, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::os::unix::net::UnixStream;

use gpool_wire::handshake::{self, Welcome};
use gpool_wire::sys::{self, MILLISECOND, Nanos};
use nix::sys::socket::{ControlMessage, MsgFlags, sendmsg};
use tokio::sync::OwnedSemaphorePermit;

/// Each byte wakes the scheduling thread. A shim sends a few thousand a second at most, so what sends
/// this many in a [`SPELL`] is cut off.
const MOST_BYTES: usize = 5000;
const SPELL: Nanos = 100 * MILLISECOND;

pub struct Link {
    socket: UnixStream,
    /// The spell that is being counted, and the bytes heard in it.
    heard: (u64, usize),
    /// Its place among its user's connections.
    _place: Option<OwnedSemaphorePermit>,
}

impl Link {
    /// The socket must not block.
    pub fn new(socket: UnixStream, place: Option<OwnedSemaphorePermit>) -> Self {
        Self { socket, heard: (0, 0), _place: place }
    }

    /// A new connection has room for one message, so this never has to wait.
    pub fn send(&self, welcome: &Welcome, descriptors: &[RawFd]) -> io::Result<()> {
        let frame = handshake::frame(welcome)?;
        let rights = [ControlMessage::ScmRights(descriptors)];
        let flags = MsgFlags::MSG_NOSIGNAL | MsgFlags::MSG_DONTWAIT;
        sendmsg::<()>(self.socket.as_raw_fd(), &[IoSlice::new(&frame)], &rights, flags, None)?;
        Ok(())
    }

    /// Takes the bytes that ask for attention. Says whether the connection is to stay open.
    pub fn hear(&mut self) -> bool {
        match self.socket.read(&mut [0; 1024]) {
            Ok(length) => {
                let spell = sys::now() / SPELL;
                self.heard = (spell, length + if self.heard.0 == spell { self.heard.1 } else { 0 });
                length > 0 && self.heard.1 < MOST_BYTES
            }
            Err(error) => {
                matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted)
            }
        }
    }
}

impl AsFd for Link {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
