//! The host memory behind device addresses. It is committed only where it is written.

use crate::status::{Result, Status, ensure};

const HOST_PAGE_BYTES: u64 = 4096;
/// More than any GPU has, and small enough that rounding it up cannot overflow.
pub const MAX_BYTES: u64 = 1 << 46;

pub struct Pages {
    pub address: u64,
    pub len: u64,
    mapped_address: u64,
    mapped_len: u64,
}

impl Pages {
    /// `alignment` is zero or a power of two.
    pub fn new(len: u64, alignment: u64) -> Result<Pages> {
        ensure(len <= MAX_BYTES && alignment <= MAX_BYTES, Status::OUT_OF_MEMORY)?;
        let mapped_len = len + alignment;
        let access = libc::PROT_READ | libc::PROT_WRITE;
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        // SAFETY: a mapping at an address of the kernel's choice disturbs no existing memory.
        let base =
            unsafe { libc::mmap(std::ptr::null_mut(), mapped_len as usize, access, flags, -1, 0) };
        ensure(base != libc::MAP_FAILED, Status::OUT_OF_MEMORY)?;
        // SAFETY: the range is the new mapping. The advice only keeps one byte from costing a huge page.
        unsafe { libc::madvise(base, mapped_len as usize, libc::MADV_NOHUGEPAGE) };
        let mapped_address = base as u64;
        let address = mapped_address.next_multiple_of(alignment.max(HOST_PAGE_BYTES));
        Ok(Pages { address, len, mapped_address, mapped_len })
    }

    pub fn contains(&self, address: u64, len: u64) -> bool {
        address >= self.address
            && address.checked_add(len).is_some_and(|end| end <= self.address + self.len)
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: the range is this value's own mapping, and the driver keeps no reference into it.
        unsafe { libc::munmap(self.mapped_address as *mut libc::c_void, self.mapped_len as usize) };
    }
}
