//! A descriptor in a process that does not know of it.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, IntoRawFd, OwnedFd, RawFd};
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;

/// Descriptors are moved up here, out of the way of programs that count on low numbers.
const FLOOR: RawFd = 512;

/// The application may close any descriptor and open something else under its number, so this
/// remembers which file it was, and is used only while it still is that file.
pub struct Descriptor {
    number: AtomicI32,
    file: (u64, u64),
}

impl Descriptor {
    pub fn new(owned: OwnedFd) -> io::Result<Self> {
        let file = identity(owned.as_raw_fd()).ok_or_else(io::Error::last_os_error)?;
        // SAFETY: it takes no pointers, and the descriptor is ours.
        let moved = unsafe { libc::fcntl(owned.as_raw_fd(), libc::F_DUPFD_CLOEXEC, FLOOR) };
        let number = if moved >= 0 { moved } else { owned.into_raw_fd() };
        Ok(Self { number: AtomicI32::new(number), file })
    }

    pub fn get(&self) -> Option<RawFd> {
        Some(self.number.load(Relaxed)).filter(|number| identity(*number) == Some(self.file))
    }

    pub fn inode(&self) -> u64 {
        self.file.1
    }

    /// Safe to call between `fork` and `exec`.
    pub fn close(&self) {
        if let Some(number) = self.get() {
            self.number.store(-1, Relaxed);
            // SAFETY: it has just been seen to be the file that the shim opened.
            unsafe { libc::close(number) };
        }
    }
}

fn identity(number: RawFd) -> Option<(u64, u64)> {
    let mut stat = MaybeUninit::<libc::stat>::uninit();
    // SAFETY: the buffer is live, and is read only if the kernel has filled it. The raw call is used
    // because old versions of glibc export no `fstat`.
    let stat = unsafe {
        (libc::syscall(libc::SYS_fstat, number, stat.as_mut_ptr()) == 0).then(|| stat.assume_init())
    }?;
    Some((stat.st_dev, stat.st_ino))
}
