//! Opaque handles. None is issued twice, so the use of a destroyed one is always noticed.

use std::collections::BTreeMap;

use simgpu::abi::Arg;

use crate::status::{Result, Status};

/// Handles are spaced like pointers to small objects.
const STEP: u64 = 16;

pub trait Handle: Copy + Ord {
    /// Each kind has a range of its own, where nothing is mapped.
    const FIRST: u64;
    const UNKNOWN: Status;
    fn new(raw: u64) -> Self;
    fn raw(self) -> u64;
}

macro_rules! handles {
    ($($name:ident = $range:literal, $unknown:ident;)*) => {$(
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
        #[repr(transparent)]
        pub struct $name(pub u64);

        impl Handle for $name {
            const FIRST: u64 = (0x100 + $range) << 36;
            const UNKNOWN: Status = Status::$unknown;

            fn new(raw: u64) -> Self {
                $name(raw)
            }

            fn raw(self) -> u64 {
                self.0
            }
        }

        impl Arg for $name {
            unsafe fn from_raw(raw: usize) -> Self {
                $name(raw as u64)
            }
        }
    )*};
}

handles! {
    ContextHandle = 0, INVALID_CONTEXT;
    StreamHandle = 1, INVALID_HANDLE;
    EventHandle = 2, INVALID_HANDLE;
    ModuleHandle = 3, INVALID_HANDLE;
    FunctionHandle = 4, INVALID_HANDLE;
    LibraryHandle = 5, INVALID_HANDLE;
    KernelHandle = 6, INVALID_HANDLE;
    ArrayHandle = 7, INVALID_HANDLE;
    MipmapHandle = 8, INVALID_HANDLE;
    PoolHandle = 9, INVALID_VALUE;
    PhysicalHandle = 10, INVALID_VALUE;
    GraphHandle = 11, INVALID_VALUE;
    NodeHandle = 12, INVALID_VALUE;
    ExecHandle = 13, INVALID_VALUE;
    CaptureHandle = 14, ILLEGAL_STATE;
}

/// The live objects of one kind.
pub struct Table<H, T> {
    live: BTreeMap<H, T>,
    next: u64,
}

impl<H: Handle, T> Default for Table<H, T> {
    fn default() -> Self {
        Table { live: BTreeMap::new(), next: H::FIRST }
    }
}

impl<H: Handle, T> Table<H, T> {
    /// Issues a handle whose object comes later.
    pub fn reserve(&mut self) -> H {
        self.next += STEP;
        H::new(self.next - STEP)
    }

    pub fn put(&mut self, handle: H, value: T) {
        self.live.insert(handle, value);
    }

    pub fn add(&mut self, value: T) -> H {
        let handle = self.reserve();
        self.put(handle, value);
        handle
    }

    pub fn issued(&self, handle: H) -> bool {
        (H::FIRST..self.next).contains(&handle.raw())
    }

    fn missing(&self, handle: H) -> Status {
        Status { stale: self.issued(handle), ..H::UNKNOWN }
    }

    pub fn get(&self, handle: H) -> Result<&T> {
        self.live.get(&handle).ok_or(self.missing(handle))
    }

    pub fn get_mut(&mut self, handle: H) -> Result<&mut T> {
        let missing = self.missing(handle);
        self.live.get_mut(&handle).ok_or(missing)
    }

    pub fn remove(&mut self, handle: H) -> Result<T> {
        self.live.remove(&handle).ok_or(self.missing(handle))
    }

    pub fn remove_all(&mut self, doomed: impl Fn(&T) -> bool) {
        self.live.retain(|_, value| !doomed(value));
    }

    pub fn find(&self, wanted: impl Fn(&T) -> bool) -> Option<H> {
        self.live.iter().find(|(_, value)| wanted(value)).map(|(handle, _)| *handle)
    }

    /// In the order of their creation.
    pub fn find_all(&self, wanted: impl Fn(&T) -> bool) -> Vec<H> {
        self.live.iter().filter(|(_, value)| wanted(value)).map(|(handle, _)| *handle).collect()
    }
}
