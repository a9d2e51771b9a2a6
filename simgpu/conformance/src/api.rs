//! The functions that the checks call, found by name.
//!
//! Every pointer to host memory is declared as a reference of the size that the checks ask the driver to
//! use, so the methods are safe to call.

use std::ffi::{CStr, c_char, c_void};
use std::marker::PhantomData;
use std::sync::atomic::AtomicBool;

use libloading::Library;

use crate::bench::{Failure, Result};

/// A context, stream, event or other opaque handle, or a device address.
pub type Handle = u64;

pub const OUT_OF_MEMORY: u32 = 2;
pub const NOT_INITIALIZED: u32 = 3;
pub const NOT_READY: u32 = 600;
pub const CAPTURE_UNSUPPORTED: u32 = 900;
pub const CAPTURE_INVALIDATED: u32 = 901;
pub const CAPTURE_UNJOINED: u32 = 904;
pub const CAPTURE_IMPLICIT: u32 = 906;

pub const LEGACY_STREAM: Handle = 1;
pub const PER_THREAD_STREAM: Handle = 2;
pub const BLOCKING: u32 = 0;
pub const NON_BLOCKING: u32 = 1;

/// `CUmemLocation` of the first device.
pub const FIRST_DEVICE: [u32; 2] = [1, 0];

/// A borrowed C string, as C passes it.
#[repr(transparent)]
pub struct Text<'a>(*const c_char, PhantomData<&'a CStr>);

pub fn text(text: &CStr) -> Text<'_> {
    Text(text.as_ptr(), PhantomData)
}

/// `CUmemAllocationProp`.
#[repr(C)]
pub struct AllocationProperties {
    pub kind: u32,
    pub handle_types: u32,
    pub location: [u32; 2],
    pub unused: [u64; 2],
}

/// `CUDA_MEM_ALLOC_NODE_PARAMS`.
#[repr(C)]
#[derive(Default)]
pub struct AllocationNode {
    kind: [u32; 2],
    pub location: [u32; 2],
    unused: [u64; 11],
    pub len: u64,
    pub address: Handle,
}

/// `CUDA_ARRAY_DESCRIPTOR`.
#[repr(C)]
pub struct ArrayShape {
    pub size: [usize; 2],
    pub format: u32,
    pub channels: u32,
}

/// `CUDA_MEMCPY3D`.
#[repr(C)]
#[derive(Default)]
pub struct CopyNode {
    pub from: CopyEnd,
    pub to: CopyEnd,
    pub extent: [u64; 3],
}

#[repr(C)]
#[derive(Default)]
pub struct CopyEnd {
    corner_and_level: [u64; 4],
    memory_type: u32,
    host: Handle,
    device: Handle,
    unused: [u64; 4],
}

impl CopyEnd {
    pub fn address(&self) -> Handle {
        const HOST: u32 = 1;
        if self.memory_type == HOST { self.host } else { self.device }
    }
}

/// `nvmlMemory_v2_t`.
#[repr(C)]
#[derive(Debug, Default)]
pub struct NvmlMemory {
    pub version: u32,
    pub total: u64,
    pub reserved: u64,
    pub free: u64,
    pub used: u64,
}

/// `nvmlProcessInfo_t`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct NvmlProcess {
    pub pid: u32,
    pub used_bytes: u64,
    instances: [u32; 2],
}

macro_rules! library {
    ($library:ident = $file:literal: $($symbol:ident($($name:ident: $kind:ty),*);)*) => {
        pub struct $library(Library);

        #[allow(non_snake_case, clippy::too_many_arguments)]
        impl $library {
            pub fn load() -> Result<&'static $library> {
                // SAFETY: loading a driver runs only its own initialisers.
                let library = unsafe { Library::new($file) }?;
                // A driver has threads and exit handlers, so it is never unloaded.
                Ok(Box::leak(Box::new($library(library))))
            }

            $(pub fn $symbol(&self, $($name: $kind),*) -> Result {
                let symbol = stringify!($symbol);
                // SAFETY: this is the function's documented signature, with references for its pointers.
                let code = unsafe {
                    self.0.get::<unsafe extern "C" fn($($kind),*) -> u32>(symbol.as_bytes())?($($name),*)
                };
                if code == 0 { Ok(()) } else { Err(Failure::Call { symbol, code }) }
            })*
        }
    };
}

library! { Cuda = "libcuda.so.1":
    cuInit(flags: u32);
    cuGetProcAddress_v2(name: Text, out: &mut usize, version: i32, flags: u64, status: &mut u32);
    cuDeviceGetUuid_v2(out: &mut [u8; 16], device: i32);
    cuDeviceTotalMem_v2(out: &mut u64, device: i32);
    cuDevicePrimaryCtxRetain(out: &mut Handle, device: i32);
    cuDevicePrimaryCtxRelease_v2(device: i32);
    cuDevicePrimaryCtxGetState(device: i32, flags: &mut u32, active: &mut i32);
    cuCtxCreate_v2(out: &mut Handle, flags: u32, device: i32);
    cuCtxDestroy_v2(context: Handle);
    cuCtxSetCurrent(context: Handle);
    cuCtxGetCurrent(out: &mut Handle);
    cuCtxSynchronize();
    cuModuleLoadData(out: &mut Handle, image: Text);
    cuModuleGetFunction(out: &mut Handle, module: Handle, name: Text);
    cuLaunchKernel(
        function: Handle, gx: u32, gy: u32, gz: u32, bx: u32, by: u32, bz: u32, shared: u32, stream: Handle,
        parameters: &[&u64; 1], extra: Option<&c_void>
    );
    cuLaunchHostFunc(stream: Handle, function: extern "C" fn(&AtomicBool), data: &'static AtomicBool);
    cuStreamCreate(out: &mut Handle, flags: u32);
    cuStreamQuery(stream: Handle);
    cuStreamQuery_ptsz(stream: Handle);
    cuStreamSynchronize(stream: Handle);
    cuStreamGetCtx(stream: Handle, out: &mut Handle);
    cuStreamWaitEvent(stream: Handle, event: Handle, flags: u32);
    cuStreamWaitValue32_v2(stream: Handle, address: Handle, value: u32, flags: u32);
    cuStreamWriteValue32_v2(stream: Handle, address: Handle, value: u32, flags: u32);
    cuEventCreate(out: &mut Handle, flags: u32);
    cuEventRecord(event: Handle, stream: Handle);
    cuEventRecordWithFlags(event: Handle, stream: Handle, flags: u32);
    cuEventQuery(event: Handle);
    cuEventSynchronize(event: Handle);
    cuEventElapsedTime(out_ms: &mut f32, start: Handle, end: Handle);
    cuStreamBeginCapture_v2(stream: Handle, mode: u32);
    cuStreamEndCapture(stream: Handle, out: &mut Handle);
    cuStreamIsCapturing(stream: Handle, status: &mut u32);
    cuThreadExchangeStreamCaptureMode(mode: &mut u32);
    cuGraphInstantiateWithFlags(out: &mut Handle, graph: Handle, flags: u64);
    cuGraphGetNodes(graph: Handle, out: &mut [Handle; 2], count: &mut usize);
    cuGraphGetRootNodes(graph: Handle, out: &mut [Handle; 8], count: &mut usize);
    cuGraphGetEdges(graph: Handle, from: &mut [Handle; 8], to: &mut [Handle; 8], count: &mut usize);
    cuGraphNodeGetDependencies(node: Handle, out: &mut [Handle; 8], count: &mut usize);
    cuGraphNodeGetDependentNodes(node: Handle, out: &mut [Handle; 8], count: &mut usize);
    cuGraphMemcpyNodeGetParams(node: Handle, out: &mut CopyNode);
    cuGraphClone(out: &mut Handle, graph: Handle);
    cuGraphNodeFindInClone(out: &mut Handle, original: Handle, clone: Handle);
    cuGraphAddEventRecordNode(out: &mut Handle, graph: Handle, after: &Handle, count: usize, event: Handle);
    cuGraphAddDependencies(graph: Handle, from: &Handle, to: &Handle, count: usize);
    cuGraphExecEventRecordNodeSetEvent(exec: Handle, node: Handle, event: Handle);
    cuGraphNodeGetType(node: Handle, out: &mut u32);
    cuGraphMemAllocNodeGetParams(node: Handle, out: &mut AllocationNode);
    cuGraphMemFreeNodeGetParams(node: Handle, out: &mut Handle);
    cuGraphLaunch(exec: Handle, stream: Handle);
    cuGraphDestroy(graph: Handle);
    cuGraphExecDestroy(exec: Handle);
    cuDeviceGetGraphMemAttribute(device: i32, attribute: u32, out: &mut u64);
    cuDeviceGraphMemTrim(device: i32);
    cuMemGetInfo_v2(free: &mut u64, total: &mut u64);
    cuMemAlloc_v2(out: &mut Handle, len: u64);
    cuMemAllocManaged(out: &mut Handle, len: u64, flags: u32);
    cuMemAllocHost_v2(out: &mut Handle, len: u64);
    cuMemFree_v2(address: Handle);
    cuArrayCreate_v2(out: &mut Handle, shape: &ArrayShape);
    cuArrayDestroy(array: Handle);
    cuMemAllocAsync(out: &mut Handle, len: u64, stream: Handle);
    cuMemFreeAsync(address: Handle, stream: Handle);
    cuDeviceGetDefaultMemPool(out: &mut Handle, device: i32);
    cuMemPoolGetAttribute(pool: Handle, attribute: u32, out: &mut u64);
    cuMemPoolSetAttribute(pool: Handle, attribute: u32, value: &u64);
    cuMemPoolTrimTo(pool: Handle, keep: u64);
    cuMemAddressReserve(out: &mut Handle, len: u64, alignment: u64, wanted: Handle, flags: u64);
    cuMemAddressFree(address: Handle, len: u64);
    cuMemCreate(out: &mut Handle, len: u64, properties: &AllocationProperties, flags: u64);
    cuMemRelease(physical: Handle);
    cuMemRetainAllocationHandle(out: &mut Handle, address: Handle);
    cuMemMap(address: Handle, len: u64, offset: u64, physical: Handle, flags: u64);
    cuMemUnmap(address: Handle, len: u64);
    cuMemExportToShareableHandle(out: &mut i32, physical: Handle, kind: u32, flags: u64);
    cuMemImportFromShareableHandle(out: &mut Handle, descriptor: isize, kind: u32);
    cuMemsetD32Async(to: Handle, value: u32, count: u64, stream: Handle);
    cuMemcpyAsync(to: Handle, from: Handle, len: u64, stream: Handle);
    cuMemcpy(to: Handle, from: Handle, len: u64);
    cuMemcpyHtoD_v2(to: Handle, from: Handle, len: u64);
    cuMemcpyHtoDAsync_v2(to: Handle, from: Handle, len: u64, stream: Handle);
    cuMemcpyDtoH_v2(to: &mut u64, from: Handle, len: u64);
}

impl Cuda {
    pub fn address_of(&self, symbol: &str) -> Result<usize> {
        // SAFETY: the symbol is only compared, never used.
        Ok(*unsafe { self.0.get::<*const c_void>(symbol.as_bytes()) }? as usize)
    }
}

library! { Nvml = "libnvidia-ml.so.1":
    nvmlInit_v2();
    nvmlDeviceGetHandleByUUID(uuid: Text, out: &mut Handle);
    nvmlDeviceGetMemoryInfo_v2(device: Handle, out: &mut NvmlMemory);
    nvmlDeviceGetComputeRunningProcesses_v3(device: Handle, count: &mut u32, out: &mut [NvmlProcess; 256]);
}
