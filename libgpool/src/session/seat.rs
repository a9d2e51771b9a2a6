//! The process's place in its job's page.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use gpool_wire::page::{HEARTBEAT_TIMEOUT, Holding, Mapping, Page, Slot, UNBOUNDED};
use gpool_wire::sys;

use super::descriptor::Descriptor;

/// What is counted for a context while there is no daemon to measure it.
const CONTEXT_GUESS: u64 = 384 << 20;

pub struct Seat {
    pub page: &'static Page,
    pub slot: &'static Slot,
    pub holding: &'static Holding,
    pub number: usize,
    connected: AtomicBool,
    /// The socket and the page's file.
    descriptors: Option<[Descriptor; 2]>,
}

impl Seat {
    pub fn new(socket: OwnedFd, file: OwnedFd, number: usize) -> io::Result<Self> {
        let page: &'static Page = Box::leak(Box::new(Mapping::new(file.as_fd())?));
        let (slot, holding) = page
            .slots
            .get(number)
            .zip(page.memory.holdings.get(number))
            .ok_or(io::ErrorKind::InvalidData)?;
        let descriptors = Some([Descriptor::new(socket)?, Descriptor::new(file)?]);
        let seat =
            Self { page, slot, holding, number, connected: AtomicBool::new(true), descriptors };
        seat.show_alive();
        Ok(seat)
    }

    /// The kernel drops this lock when the process ends or execs, and a child does not inherit it.
    pub fn show_alive(&self) {
        self.lock_byte(libc::F_SETLK, self.number);
    }

    /// The same for all who share the page, and never zero. A private page has none.
    pub fn page_id(&self) -> Option<u32> {
        self.descriptors.as_ref().map(|[_, file]| file.inode() as u32 | 1 << 31)
    }

    /// A page that nobody else sees, for a process that has not reached a daemon.
    pub fn private(limit: u64) -> Self {
        let page: &'static Page = Box::leak(Page::private());
        page.memory.limit.store(limit, Relaxed);
        page.memory.room.store(UNBOUNDED, Relaxed);
        page.memory.context.store(CONTEXT_GUESS, Relaxed);
        page.memory.slots_used.store(1, Relaxed);
        let ([slot, ..], [holding, ..]) = (&page.slots, &page.memory.holdings);
        Self {
            page,
            slot,
            holding,
            number: 0,
            connected: AtomicBool::new(false),
            descriptors: None,
        }
    }

    /// As last checked.
    #[inline]
    pub fn is_connected(&self) -> bool {
        self.connected.load(Relaxed)
    }

    /// Whether it is worth waiting for the daemon.
    pub fn is_tended(&self) -> bool {
        self.is_connected() && self.page.gate.silence(sys::now()) < HEARTBEAT_TIMEOUT
    }

    /// The daemon sends nothing after its welcome, so anything to read is the connection's end.
    pub fn check_connection(&self) -> bool {
        let socket = self.descriptors.as_ref().and_then(|[socket, _]| socket.get());
        let open = socket.is_some_and(|fd| {
            // SAFETY: the pointer is to one live pollfd.
            unsafe {
                libc::poll(&mut libc::pollfd { fd, events: libc::POLLIN, revents: 0 }, 1, 0) <= 0
            }
        });
        if !open {
            self.connected.store(false, Relaxed);
        }
        self.is_connected()
    }

    /// Asks the daemon to look at the page now. It never blocks: a full socket has asked already.
    pub fn ring(&self) {
        if let Some(fd) = self.descriptors.as_ref().and_then(|[socket, _]| socket.get()) {
            // SAFETY: the pointer is to one live byte.
            unsafe {
                libc::send(fd, [0u8].as_ptr().cast(), 1, libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL)
            };
        }
    }

    /// Whether the process in a slot has ended. The daemon clears such a slot, if it is there to.
    pub fn has_ended(&self, number: usize) -> bool {
        number != self.number && self.is_alive(number) == Some(false)
    }

    /// Of another process. `None` if the page's file is no longer there to ask.
    pub fn is_alive(&self, number: usize) -> Option<bool> {
        self.lock_byte(libc::F_GETLK, number).map(|kind| kind != libc::F_UNLCK)
    }

    /// Closes the socket, and keeps the page.
    pub fn hang_up(&self) {
        self.connected.store(false, Relaxed);
        self.descriptors.iter().for_each(|[socket, _]| socket.close());
    }

    /// Safe to call between `fork` and `exec`.
    pub fn close(&self) {
        self.connected.store(false, Relaxed);
        self.descriptors.iter().flatten().for_each(Descriptor::close);
    }

    /// Takes or tests the lock on one byte of the page's file, and gives the lock's type afterwards.
    fn lock_byte(&self, command: libc::c_int, byte: usize) -> Option<libc::c_int> {
        let fd = self.descriptors.as_ref().and_then(|[_, file]| file.get())?;
        let mut lock = libc::flock {
            l_type: libc::F_WRLCK as _,
            l_whence: libc::SEEK_SET as _,
            l_start: byte as _,
            l_len: 1,
            l_pid: 0,
        };
        // SAFETY: both commands take a pointer to a flock, and this one is live.
        (unsafe { libc::fcntl(fd, command, &mut lock) } == 0).then_some(lock.l_type.into())
    }
}
