//! The memory that the daemon shares with one job's processes on one GPU.
//!
//! Every word is atomic and every value is valid, so whatever a job writes here it cannot crash
//! the daemon. There are no locks, so a process may die or stop at any instruction. A new page is
//! all zeros.

mod gate;
mod memory;
mod slot;

use std::io;
use std::ops::Deref;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::ptr::{self, NonNull};

pub use self::gate::{Gate, HEARTBEAT_TIMEOUT, Permit};
pub use self::memory::{CHANGING, Holding, Memory};
pub use self::slot::{RING, Slot};

/// How many of a job's processes can use one GPU at once.
pub const SLOTS: usize = if cfg!(loom) { 2 } else { 512 };
/// A token or an amount of memory without a bound.
pub const UNBOUNDED: u64 = u64::MAX;

#[repr(C)]
pub struct Page {
    pub gate: Gate,
    pub memory: Memory,
    pub slots: [Slot; SLOTS],
}

impl Page {
    /// A page that no other process sees.
    pub fn private() -> Box<Self> {
        // SAFETY: all zeros is a new page.
        unsafe { Box::new_zeroed().assume_init() }
    }
}

/// A [`Page`] mapped from its file.
pub struct Mapping(NonNull<Page>);

// SAFETY: a page holds only atomics, and the mapping belongs to no thread.
unsafe impl Send for Mapping {}
// SAFETY: as for `Send`.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// Maps the file, which must be sealed against shrinking: touching a mapping beyond the end of
    /// its file raises `SIGBUS`.
    pub fn new(file: BorrowedFd<'_>) -> io::Result<Self> {
        let fd = file.as_raw_fd();
        // SAFETY: these calls take no pointers.
        let (seals, length) =
            unsafe { (libc::fcntl(fd, libc::F_GET_SEALS), libc::lseek(fd, 0, libc::SEEK_END)) };
        if seals < 0 || seals & libc::F_SEAL_SHRINK == 0 || length < size_of::<Page>() as _ {
            return Err(io::Error::new(io::ErrorKind::InvalidData, "the page is not whole"));
        }
        let access = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: the kernel chooses the address, so nothing that is mapped is replaced.
        let address = unsafe {
            libc::mmap(ptr::null_mut(), size_of::<Page>(), access, libc::MAP_SHARED, fd, 0)
        };
        match NonNull::new(address.cast()) {
            Some(page) if address != libc::MAP_FAILED => Ok(Self(page)),
            _ => Err(io::Error::last_os_error()),
        }
    }
}

impl Deref for Mapping {
    type Target = Page;

    #[inline]
    fn deref(&self) -> &Page {
        // SAFETY: the mapping is aligned, whole and alive until drop, and any bytes are a `Page`.
        unsafe { self.0.as_ref() }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: this is the mapping made in `new`, and no borrow of it outlives `self`.
        unsafe { libc::munmap(self.0.as_ptr().cast(), size_of::<Page>()) };
    }
}

#[cfg(all(test, loom))]
mod races;
#[cfg(all(test, not(loom)))]
mod tests;
