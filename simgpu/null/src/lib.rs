//! A `libcuda.so.1` that accepts the load's calls and does nothing, so that a benchmark can time what
//! sits above it. It claims to be the first simulated GPU, which a daemon can find through NVML.

#![allow(non_snake_case)]

use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use simgpu::{Client, GpuId, Identity, MULTIPROCESSORS, Node, now_ns};

/// Every context, module, function and stream.
const HANDLE: usize = 0x1000;

const MULTIPROCESSOR_COUNT: u32 = 16;
const THREADS_PER_MULTIPROCESSOR: u32 = 39;

/// Has the simulated NVML list this process. A tool that cannot find itself there may skip its work.
fn show_in_nvml() {
    static CLIENT: OnceLock<Option<Client>> = OnceLock::new();
    CLIENT.get_or_init(|| {
        let mut client = Client::attach(&Node::from_env().ok()?).ok()?;
        client.open_context(GpuId(0)).ok().map(|()| client)
    });
}

/// Callers pass live pointers, as CUDA requires. Arguments past the ones that are named are ignored,
/// which the C calling conventions allow.
macro_rules! exports {
    ($($($name:ident),+: $args:tt $body:block)*) => {$($(
        #[unsafe(no_mangle)]
        extern "C" fn $name $args -> i32 {
            $body;
            0
        }
    )+)*};
}

exports! {
    cuInit, cuCtxSetCurrent, cuCtxSynchronize, cuLaunchKernel, cuGraphLaunch, cuMemAlloc_v2,
    cuStreamBeginCapture_v2, cuStreamEndCapture, cuGraphInstantiateWithFlags, cuEventQuery,
    cuEventSynchronize, cuThreadExchangeStreamCaptureMode, cuMemFree_v2, cuMemsetD32_v2,
    cuMemcpyDtoH_v2, cuStreamSynchronize, cuStreamQuery, cuCtxPushCurrent_v2,
    cuDevicePrimaryCtxRelease_v2: () {}

    cuCtxGetCurrent, cuModuleLoadData, cuModuleGetFunction, cuStreamCreate:
        (out: &mut usize) { *out = HANDLE }

    cuDevicePrimaryCtxRetain: (context: &mut usize) {
        show_in_nvml();
        *context = HANDLE
    }
    cuDeviceGetAttribute: (value: &mut i32, attribute: u32) {
        *value = match attribute {
            MULTIPROCESSOR_COUNT => MULTIPROCESSORS,
            THREADS_PER_MULTIPROCESSOR => 2048,
            _ => 0,
        }
    }
    cuGetErrorName: (_status: i32, name: &mut *const u8) { *name = c"CUDA_ERROR_UNKNOWN".as_ptr().cast() }
    cuDeviceGetCount: (count: &mut i32) { *count = 1 }
    cuDeviceGetUuid_v2: (uuid: &mut [u8; 16]) { *uuid = Identity::of(GpuId(0)).uuid }
    cuCtxPopCurrent_v2: (context: Option<&mut usize>) { if let Some(out) = context { *out = HANDLE } }
    cuDeviceGet, cuCtxGetDevice: (device: &mut i32) { *device = 0 }
    cuMemGetInfo_v2: (free: &mut usize, total: &mut usize) { (*free, *total) = (1 << 30, 1 << 30) }
    cuStreamGetCtx: (_stream: usize, context: &mut usize) { *context = HANDLE }
    cuStreamIsCapturing: (_stream: usize, capturing: &mut u32) { *capturing = 0 }

    // Work takes no time, so an event happens when it is recorded.
    cuEventCreate: (event: &mut *mut AtomicU64) { *event = Box::into_raw(Box::default()) }
    cuEventDestroy_v2: (event: Box<AtomicU64>) { drop(event) }
    cuEventRecord: (event: &AtomicU64) { event.store(now_ns(), Relaxed) }
    cuEventElapsedTime: (milliseconds: &mut f32, start: &AtomicU64, end: &AtomicU64) {
        *milliseconds = end.load(Relaxed).wrapping_sub(start.load(Relaxed)) as i64 as f32 / 1e6
    }
}
