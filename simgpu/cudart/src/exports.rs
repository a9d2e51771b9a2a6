//! The functions that PyTorch links with, other than those that `kernel` and `status` export themselves.

use simgpu::abi::Arg;

use crate::device::{self, ensure_context};
use crate::driver::{NULL, call, initialise};
use crate::status::{Result, Status, report};
use crate::{kernel, memory};

/// Each line is `symbol(parameters) => target(arguments);`, and runs after the step that heads its list.
/// A parameter is one machine word, and a line omits trailing ones that it has no use for. A target is a
/// function of the driver, or a handler of ours.
macro_rules! exports {
    ($first:ident: $($symbol:ident($($name:ident),*) =>
        $($target:ident)::+ ($($arguments:tt)*);)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $symbol($($name: usize),*) -> u32 {
            report($first().and_then(|()| exports!(@run $($target)::+ ($($arguments)*))))
        }
    )*};
    (@run $function:ident $arguments:tt) => { call!($function $arguments) };
    (@run $module:ident::$handler:ident ($($name:ident),*)) => {{
        // SAFETY: the caller passes what NVIDIA documents, and the handler declares those types.
        $(let $name = unsafe { Arg::from_raw($name) };)*
        $module::$handler($($name),*)
    }};
}

fn nothing() -> Result {
    Ok(())
}

exports! { nothing:
    cudaDriverGetVersion(out) => cuDriverGetVersion(out);
    cudaRuntimeGetVersion(out) => device::runtime_version(out);
    cudaGetDriverEntryPointByVersion(name, out, version, flags, found)
        => cuGetProcAddress(name, out, version, flags, found);
    __cudaGetKernel(out, stub) => kernel::handle(out, stub);
    __cudaPopCallConfiguration(grid, block, shared, stream) => kernel::pop(grid, block, shared, stream);
}

exports! { initialise:
    cudaGetDeviceCount(out) => cuDeviceGetCount(out);
    cudaGetDevice(out) => device::get(out);
    cudaSetDevice(ordinal) => device::set(ordinal);
    cudaGetDeviceProperties(out, device) => device::properties(out, device);
    cudaDeviceGetAttribute(out, attribute, device) => cuDeviceGetAttribute(out, attribute, device);
    cudaDeviceGetPCIBusId(out, capacity, device) => cuDeviceGetPCIBusId(out, capacity, device);
    cudaDeviceCanAccessPeer(out, device, peer) => cuDeviceCanAccessPeer(out, device, peer);
    cudaPointerGetAttributes(out, address) => memory::pointer_attributes(out, address);
    cudaThreadExchangeStreamCaptureMode(mode) => cuThreadExchangeStreamCaptureMode(mode);
}

exports! { ensure_context:
    cudaDeviceSynchronize() => cuCtxSynchronize(NULL);
    cudaDeviceEnablePeerAccess(peer, flags) => device::enable_peer(peer, flags);
    cudaDeviceGetStreamPriorityRange(least, greatest) => cuCtxGetStreamPriorityRange(least, greatest);

    cudaLaunchKernelExC(config, stub, parameters) => kernel::launch_configured(config, stub, parameters);
    cudaFuncGetAttributes(out, stub) => kernel::attributes(out, stub);
    cudaFuncSetAttribute(stub, attribute, value) => kernel::set_attribute(stub, attribute, value);
    cudaOccupancyMaxActiveBlocksPerMultiprocessor(out, stub, threads, shared)
        => kernel::occupancy(out, stub, threads, shared);
    cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(out, stub, threads, shared)
        => kernel::occupancy(out, stub, threads, shared);

    cudaStreamCreate(out) => cuStreamCreate(out, 0u32);
    cudaStreamCreateWithFlags(out, flags) => cuStreamCreate(out, flags);
    cudaStreamCreateWithPriority(out, flags, priority) => cuStreamCreateWithPriority(out, flags, priority);
    cudaStreamDestroy(stream) => cuStreamDestroy(stream);
    cudaStreamGetPriority(stream, out) => cuStreamGetPriority(stream, out);
    cudaStreamQuery(stream) => cuStreamQuery(stream);
    cudaStreamSynchronize(stream) => cuStreamSynchronize(stream);
    cudaStreamWaitEvent(stream, event, flags) => cuStreamWaitEvent(stream, event, flags);
    cudaStreamAddCallback(stream, function, data, flags)
        => cuStreamAddCallback(stream, function, data, flags);
    cudaLaunchHostFunc(stream, function, data) => cuLaunchHostFunc(stream, function, data);
    cudaEventCreate(out) => cuEventCreate(out, 0u32);
    cudaEventCreateWithFlags(out, flags) => cuEventCreate(out, flags);
    cudaEventDestroy(event) => cuEventDestroy(event);
    cudaEventRecord(event, stream) => cuEventRecord(event, stream);
    cudaEventRecordWithFlags(event, stream, flags) => cuEventRecordWithFlags(event, stream, flags);
    cudaEventQuery(event) => cuEventQuery(event);
    cudaEventSynchronize(event) => cuEventSynchronize(event);
    cudaEventElapsedTime(out, start, end) => cuEventElapsedTime(out, start, end);

    cudaMemGetInfo(free, total) => cuMemGetInfo(free, total);
    cudaMalloc(out, len) => memory::allocate(out, len);
    cudaMallocManaged(out, len, flags) => cuMemAllocManaged(out, len, flags);
    cudaFree(address) => memory::free(address);
    cudaMallocHost(out, len) => cuMemAllocHost(out, len);
    cudaHostAlloc(out, len, flags) => cuMemHostAlloc(out, len, flags);
    cudaFreeHost(address) => cuMemFreeHost(address);
    cudaHostRegister(address, len, flags) => cuMemHostRegister(address, len, flags);
    cudaHostUnregister(address) => cuMemHostUnregister(address);
    cudaMallocAsync(out, len, stream) => cuMemAllocAsync(out, len, stream);
    cudaFreeAsync(address, stream) => cuMemFreeAsync(address, stream);
    cudaDeviceGetDefaultMemPool(out, device) => cuDeviceGetDefaultMemPool(out, device);
    cudaMemPoolGetAttribute(pool, attribute, out) => cuMemPoolGetAttribute(pool, attribute, out);
    cudaMemPoolSetAttribute(pool, attribute, value) => cuMemPoolSetAttribute(pool, attribute, value);
    cudaMemPoolTrimTo(pool, keep) => cuMemPoolTrimTo(pool, keep);

    // Addresses are unified, so the driver works out a copy's direction.
    cudaMemcpy(to, from, len) => cuMemcpy(to, from, len);
    cudaMemcpyAsync(to, from, len, _direction, stream) => cuMemcpyAsync(to, from, len, stream);
    cudaMemcpyPeerAsync(to, to_device, from, from_device, len, stream)
        => memory::copy_to_peer(to, to_device, from, from_device, len, stream);
    cudaMemset(to, value, len) => cuMemsetD8(to, value as u8, len);
    cudaMemsetAsync(to, value, len, stream) => cuMemsetD8Async(to, value as u8, len, stream);

    cudaStreamBeginCapture(stream, mode) => cuStreamBeginCapture(stream, mode);
    cudaStreamEndCapture(stream, out) => cuStreamEndCapture(stream, out);
    cudaStreamIsCapturing(stream, out) => cuStreamIsCapturing(stream, out);
    cudaStreamGetCaptureInfo(stream, status, id, graph, nodes, edges, count)
        => cuStreamGetCaptureInfo(stream, status, id, graph, nodes, edges, count);
    cudaGraphGetNodes(graph, out, count) => cuGraphGetNodes(graph, out, count);
    cudaGraphDestroy(graph) => cuGraphDestroy(graph);
    cudaGraphInstantiate(out, graph, flags) => cuGraphInstantiateWithFlags(out, graph, flags);
    cudaGraphInstantiateWithFlags(out, graph, flags) => cuGraphInstantiateWithFlags(out, graph, flags);
    cudaGraphLaunch(exec, stream) => cuGraphLaunch(exec, stream);
    cudaGraphExecDestroy(exec) => cuGraphExecDestroy(exec);
    cudaDeviceGetGraphMemAttribute(device, attribute, out)
        => cuDeviceGetGraphMemAttribute(device, attribute, out);
    cudaDeviceSetGraphMemAttribute(device, attribute, value)
        => cuDeviceSetGraphMemAttribute(device, attribute, value);
}

macro_rules! declined {
    ($($symbol:ident)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $symbol() -> u32 {
            report(Err(Status::NOT_SUPPORTED))
        }
    )*};
}

// PyTorch does not load without these, but no test reaches them.
declined! {
    cudaGetSymbolAddress cudaMemcpyToSymbol cudaLaunchCooperativeKernel cudaMemPoolSetAccess
    cudaGraphAddNode cudaGraphConditionalHandleCreate cudaGraphNodeGetDependencies
    cudaStreamBeginCaptureToGraph cudaStreamUpdateCaptureDependencies
    cudaGraphRetainUserObject cudaUserObjectCreate cudaUserObjectRelease
    cudaIpcGetMemHandle cudaIpcOpenMemHandle cudaIpcCloseMemHandle cudaIpcGetEventHandle
    cudaIpcOpenEventHandle cudaKernelSetAttributeForDevice cudaLibraryGetGlobal cudaLibraryGetKernel
    cudaLibraryGetKernelCount cudaLibraryGetManaged cudaLibraryGetUnifiedFunction cudaLibraryLoadData
    cudaLibraryLoadFromFile cudaLibraryUnload cudaProfilerStart cudaProfilerStop
}
