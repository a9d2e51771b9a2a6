//! The driver's functions that the shim calls for itself. They go straight to the driver, past the
//! hooks, and each fails with `NOT_FOUND` if the driver lacks it.

use std::ffi::{c_int, c_uint, c_void};
use std::fmt::Write;

use crate::abi::*;
use crate::interpose::{Symbol, c_name};

/// Each function's arguments are handles, numbers, and references that outlive the call.
macro_rules! functions {
    ($($name:ident($($arg:ident: $type:ty),*);)*) => {
        #[cfg(test)]
        pub const SIGNATURES: &[(&str, &[usize])] = &[$((stringify!($name), &[$(size_of::<$type>()),*])),*];
    $(
        #[allow(non_snake_case)]
        #[inline]
        pub fn $name($($arg: $type),*) -> Status {
            static SYMBOL: Symbol = Symbol::new(c_name(concat!(stringify!($name), "\0")));
            let Some(address) = SYMBOL.address() else { return NOT_FOUND };
            // SAFETY: the driver's export of this name has this signature, and checks its handles.
            unsafe {
                std::mem::transmute::<usize, unsafe extern "C" fn($($type),*) -> Status>(address)($($arg),*)
            }
        }
    )*};
}

functions! {
    cuDeviceGetCount(count: &mut c_int);
    cuDeviceGetUuid(uuid: &mut [u8; 16], device: Device);
    cuDeviceGetUuid_v2(uuid: &mut [u8; 16], device: Device);
    cuDevicePrimaryCtxGetState(device: Device, flags: &mut c_uint, active: &mut c_int);
    cuCtxGetCurrent(context: &mut Context);
    cuCtxGetDevice(device: &mut Device);
    cuCtxPushCurrent_v2(context: Context);
    cuCtxPopCurrent_v2(context: &mut Context);
    cuCtxFromGreenCtx(context: &mut Context, green: GreenContext);
    cuStreamGetCtx(stream: Stream, context: &mut Context);
    cuStreamGetFlags(stream: Stream, flags: &mut c_uint);
    cuStreamIsCapturing(stream: Stream, status: &mut c_uint);
    cuThreadExchangeStreamCaptureMode(mode: &mut c_uint);
    cuEventCreate(event: &mut Event, flags: c_uint);
    cuEventDestroy_v2(event: Event);
    cuEventRecord(event: Event, stream: Stream);
    cuEventQuery(event: Event);
    cuEventElapsedTime(milliseconds: &mut f32, start: Event, end: Event);
    cuPointerGetAttributes(count: c_uint, attributes: &[c_uint; 2], values: &mut [&mut c_int; 2], pointer: DevicePtr);
    cuMemGetInfo_v2(free: &mut usize, total: &mut usize);
    cuMemFree_v2(pointer: DevicePtr);
    cuMemFreeAsync(pointer: DevicePtr, stream: Stream);
    cuDeviceGetMemPool(pool: &mut Pool, device: Device);
    cuDeviceGetDefaultMemPool(pool: &mut Pool, device: Device);
    cuMemPoolGetAttribute(pool: Pool, attribute: c_uint, value: &mut u64);
    cuMemPoolTrimTo(pool: Pool, keep: usize);
    cuDeviceGetGraphMemAttribute(device: Device, attribute: c_uint, value: &mut u64);
    cuDeviceGraphMemTrim(device: Device);
    cuGraphGetNodes(graph: Graph, nodes: *mut c_void, count: &mut usize);
    cuGraphNodeGetType(node: Node, kind: &mut c_uint);
    cuGraphChildGraphNodeGetGraph(node: Node, graph: &mut Graph);
    cuGraphNodeGetDependencies(node: Node, nodes: *mut c_void, count: &mut usize);
    cuGraphMemcpyNodeGetParams(node: Node, copy: &mut Copy3D);
    cuGraphAddEventRecordNode(node: &mut Node, graph: Graph, after: *const Node, count: usize, event: Event);
    cuGraphAddDependencies(graph: Graph, from: &Node, to: &Node, count: usize);
    cuGraphDestroyNode(node: Node);
    cuGraphMemAllocNodeGetParams(node: Node, params: &mut AllocNode);
    cuGraphMemFreeNodeGetParams(node: Node, pointer: &mut DevicePtr);
    nvmlDeviceGetUUID(device: NvmlDevice, uuid: &mut [u8; 96], length: c_uint);
}

/// The value that a call writes, if it succeeds.
#[inline]
pub fn read<T: Default>(call: impl FnOnce(&mut T) -> Status) -> Option<T> {
    let mut value = T::default();
    (call(&mut value) == SUCCESS).then_some(value)
}

/// The device's UUID as NVML writes it.
pub fn uuid(device: Device) -> Option<String> {
    // The first version gives the card's, even for a MIG instance.
    let card = read(|uuid| cuDeviceGetUuid(uuid, device));
    let bytes = read(|uuid| cuDeviceGetUuid_v2(uuid, device)).or(card)?;
    let mut text = String::from(if card.is_some_and(|card| card != bytes) { "MIG" } else { "GPU" });
    for (index, byte) in bytes.iter().enumerate() {
        let dash = if matches!(index, 0 | 4 | 6 | 8 | 10) { "-" } else { "" };
        write!(text, "{dash}{byte:02x}").ok()?;
    }
    Some(text)
}

#[inline]
pub fn current_context() -> Option<Context> {
    read(cuCtxGetCurrent).filter(|context| context.0 != 0)
}

/// The context that a stream belongs to. The default streams belong to the current one.
pub fn context_of(stream: Stream) -> Option<Context> {
    match stream {
        Stream::LEGACY | Stream::PER_THREAD => current_context(),
        _ => read(|context| cuStreamGetCtx(stream, context)),
    }
}

/// Runs `work` with `context` current, and leaves the thread's own as it was.
pub fn within<T>(context: Context, work: impl FnOnce() -> Option<T>) -> Option<T> {
    if current_context() == Some(context) {
        return work();
    }
    if cuCtxPushCurrent_v2(context) != SUCCESS {
        return None;
    }
    let result = work();
    read(cuCtxPopCurrent_v2);
    result
}

/// Whether work on this stream would go to the GPU. It would not during a capture, and the call
/// fails for a bad stream, or for the legacy stream while a stream that it waits for is capturing.
#[inline]
pub fn executes(stream: Stream) -> bool {
    const NOT_CAPTURING: c_uint = 0;
    read(|status| cuStreamIsCapturing(stream, status)) == Some(NOT_CAPTURING)
}

/// Runs `work` in relaxed capture mode. In any other, a query from this thread could invalidate a
/// capture that the application has under way, even on another thread.
pub fn relaxed<T>(work: impl FnOnce() -> T) -> T {
    const RELAXED: c_uint = 2;
    let mut mode = RELAXED;
    let exchanged = cuThreadExchangeStreamCaptureMode(&mut mode) == SUCCESS;
    let result = work();
    if exchanged {
        cuThreadExchangeStreamCaptureMode(&mut mode);
    }
    result
}

/// The GPU that an address is on. `None` for the host's memory.
pub fn device_of(pointer: DevicePtr) -> Option<Device> {
    const MEMORY_TYPE: c_uint = 2;
    const DEVICE_ORDINAL: c_uint = 9;
    const ON_DEVICE: c_int = 2;
    let (mut kind, mut device) = (0, 0);
    let mut values = [&mut kind, &mut device];
    let status = cuPointerGetAttributes(2, &[MEMORY_TYPE, DEVICE_ORDINAL], &mut values, pointer);
    (status == SUCCESS && kind == ON_DEVICE).then_some(device)
}
