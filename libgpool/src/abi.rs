//! The types of NVIDIA's driver API and NVML that the shim looks into.

use std::ffi::{c_int, c_uint};

/// A `CUresult` or an `nvmlReturn_t`.
pub type Status = c_int;

pub const SUCCESS: Status = 0;
pub const OUT_OF_MEMORY: Status = 2;
pub const DEVICE_UNAVAILABLE: Status = 46;
pub const NOT_FOUND: Status = 500;
pub const NOT_READY: Status = 600;
pub const NVML_FUNCTION_NOT_FOUND: Status = 13;

macro_rules! handles {
    ($($name:ident),*) => {$(
        #[repr(transparent)]
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
        pub struct $name(pub usize);
    )*};
}

handles!(Context, GreenContext, Stream, Event, Function, Array, Pool, Graph, GraphExec, Node);
handles!(NvmlDevice);
// A pointer that the shim passes on and never follows.
handles!(Opaque);

impl Stream {
    /// Means one of the two below, according to the variant of the function that is given it.
    pub const DEFAULT: Self = Self(0);
    pub const LEGACY: Self = Self(1);
    pub const PER_THREAD: Self = Self(2);
}

/// A GPU, by CUDA's ordinal in this process.
pub type Device = c_int;
pub type DevicePtr = u64;
/// Physical memory from `cuMemCreate`.
pub type Physical = u64;

/// A pointer that the application gave a hook. By the API's contract it is null or valid for as long
/// as the call lasts, and nothing but a hook's argument has this type.
#[repr(transparent)]
pub struct Ptr<T>(*mut T);

impl<T> Clone for Ptr<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Ptr<T> {}

impl<T: Copy> Ptr<T> {
    /// For an output, call this only after the driver has succeeded.
    pub fn get(self) -> Option<T> {
        // SAFETY: see the type. `T` is plain data, and nothing is assumed of its alignment.
        (!self.0.is_null()).then(|| unsafe { self.0.read_unaligned() })
    }

    /// For outputs only.
    pub fn set(self, value: T) {
        if !self.0.is_null() {
            // SAFETY: see the type; an output is valid for writes.
            unsafe { self.0.write_unaligned(value) };
        }
    }

    /// The elements of an array whose length the application, or the driver, has stated.
    pub fn elements(self, count: usize) -> impl Iterator<Item = Self> {
        let count = if self.0.is_null() { 0 } else { count };
        (0..count).map(move |index| Self(self.0.wrapping_add(index)))
    }

    pub fn as_raw(self) -> *mut T {
        self.0
    }
}

/// Declares structs as the headers do. Most fields are there only to put the others in their places.
macro_rules! structs {
    ($($(#[$doc:meta])* $name:ident { $($field:ident: $type:ty),* $(,)? })*) => {$(
        $(#[$doc])*
        #[repr(C)]
        #[derive(Clone, Copy, Default)]
        pub struct $name { $(pub $field: $type),* }
    )*};
}

structs! {
    /// The start of `CUlaunchConfig`.
    LaunchConfig { grid: [c_uint; 3], block: [c_uint; 3], shared: c_uint, stream: Stream }
    /// `CUDA_LAUNCH_PARAMS`
    LaunchParams { function: Function, config: LaunchConfig, params: Opaque }
    /// One side of `CUDA_MEMCPY2D`.
    Side2D { x: usize, y: usize, kind: c_uint, host: Opaque, device: DevicePtr, array: Array, pitch: usize }
    /// `CUDA_MEMCPY2D`
    Copy2D { from: Side2D, to: Side2D, width: usize, height: usize }
    /// One side of `CUDA_MEMCPY3D` or `CUDA_MEMCPY3D_PEER`. Only the latter has a `context`.
    Side3D {
        origin: [usize; 4], kind: c_uint, host: Opaque, device: DevicePtr, array: Array,
        context: Context, pitch: usize, height: usize,
    }
    /// `CUDA_MEMCPY3D` and `CUDA_MEMCPY3D_PEER`
    Copy3D { from: Side3D, to: Side3D, extent: [usize; 3] }
    /// `CUmemcpy3DOperand`. `address` is a pointer or an array, according to `kind`.
    Operand { kind: c_uint, address: u64, rest: [usize; 3] }
    /// `CUDA_MEMCPY3D_BATCH_OP`
    BatchCopy { from: Operand, to: Operand, extent: [usize; 3], order: c_uint, flags: c_uint }
    /// `CUDA_ARRAY_DESCRIPTOR`
    Array2D { width: usize, height: usize, format: c_uint, channels: c_uint }
    /// `CUDA_ARRAY3D_DESCRIPTOR`
    Array3D { extent: [usize; 3], format: c_uint, channels: c_uint, flags: c_uint }
    /// The start of both `CUmemAllocationProp` and `CUmemPoolProps`.
    Placement { kind: c_uint, handle_types: c_uint, location: c_uint, id: c_int }
    /// `CUDA_MEM_ALLOC_NODE_PARAMS`
    AllocNode { placement: Placement, rest: [u64; 9], access: Opaque, accesses: usize, bytes: usize, address: DevicePtr }
    /// `nvmlMemory_t`
    NvmlMemory { total: u64, free: u64, used: u64 }
    /// `nvmlMemory_v2_t`
    NvmlMemoryV2 { version: c_uint, total: u64, reserved: u64, free: u64, used: u64 }
    /// `nvmlProcessInfo_v1_t`
    NvmlProcessV1 { pid: c_uint, memory: u64 }
    /// `nvmlProcessInfo_v2_t`, which is also `nvmlProcessInfo_t`.
    NvmlProcess { process: NvmlProcessV1, instances: [c_uint; 2] }
}

impl Placement {
    /// The GPU, unless the memory is the host's.
    pub fn device(self) -> Option<Device> {
        const LOCATION_DEVICE: c_uint = 1;
        const LOCATION_LOCALITY_DOMAIN: c_uint = 6;
        match self.location {
            LOCATION_DEVICE => Some(self.id),
            LOCATION_LOCALITY_DOMAIN => Some(self.id & 0xff),
            _ => None,
        }
    }
}
