//! Every function that the shim intercepts. `interpose::hooks!` gives the form of a line.
//!
//! The variants from before CUDA 3.2 have 32-bit sizes and pointers, and are not here. What a
//! program allocates with them is charged afterwards, as overhead.

use std::ffi::{c_char, c_int, c_uint};

use gpool_meter::Kind;

use crate::abi::*;
use crate::copy::{self, Transfer};
use crate::interpose::{hooks, resolver};
use crate::memory::{graphs, info, plain, pools, vmm};
use crate::{capture, context, gate, graph, nvml, streams, waits};

const NULL: Stream = Stream::DEFAULT;

hooks! {
    // The resolver
    cuGetProcAddress 11030: (name: Ptr<c_char>, function: Ptr<usize>, version: c_int, flags: u64)
        => |call| resolver::get(call, name, function, version, flags);
    cuGetProcAddress_v2 12000: (name: Ptr<c_char>, function: Ptr<usize>, version: c_int, flags: u64, why: Opaque)
        => |call| resolver::get(call, name, function, version, flags);

    // Kernels and graphs
    cuLaunchKernel 4000, cuLaunchKernel_ptsz 7000:
        (f: Function, x: c_uint, y: c_uint, z: c_uint, bx: c_uint, by: c_uint, bz: c_uint, shared: c_uint, stream: Stream, params: Opaque, extra: Opaque)
        => |call| gate::launch(call, stream, Kind::kernel(f.0, [x, y, z])),
        unless |hook| gate::try_count(hook.stream(stream), Kind::kernel(f.0, [x, y, z]));
    cuLaunchCooperativeKernel 9000, cuLaunchCooperativeKernel_ptsz 9000:
        (f: Function, x: c_uint, y: c_uint, z: c_uint, bx: c_uint, by: c_uint, bz: c_uint, shared: c_uint, stream: Stream, params: Opaque)
        => |call| gate::launch(call, stream, Kind::kernel(f.0, [x, y, z]));
    cuLaunchKernelEx 11060, cuLaunchKernelEx_ptsz 11060: (config: Ptr<LaunchConfig>, f: Function, params: Opaque, extra: Opaque)
        => |call| gate::launch_configured(call, config, f),
        unless |hook| config.get().is_some_and(|it| gate::try_count(hook.stream(it.stream), Kind::kernel(f.0, it.grid)));
    cuLaunchCooperativeKernelMultiDevice 9000: (launches: Ptr<LaunchParams>, count: c_uint, flags: c_uint)
        => |call| gate::launch_on_several(call, launches, count);
    cuLaunch 2000: (f: Function) => |call| gate::launch(call, NULL, Kind::kernel(f.0, [1; 3]));
    cuLaunchGrid 2000: (f: Function, x: c_int, y: c_int)
        => |call| gate::launch(call, NULL, Kind::kernel(f.0, [x as c_uint, y as c_uint, 1]));
    cuLaunchGridAsync 2000: (f: Function, x: c_int, y: c_int, stream: Stream)
        => |call| gate::launch(call, stream, Kind::kernel(f.0, [x as c_uint, y as c_uint, 1]));
    cuGraphLaunch 10000, cuGraphLaunch_ptsz 10000: (exec: GraphExec, stream: Stream)
        => |call| graphs::launch(exec, || graph::launch(call, exec, stream));

    // Memsets
    cuMemsetD8_v2 3020, cuMemsetD8_v2_ptds 7000: (to: DevicePtr, value: u8, n: usize)
        => |call| gate::launch(call, NULL, Kind::memset([1, n, 1]));
    cuMemsetD16_v2 3020, cuMemsetD16_v2_ptds 7000: (to: DevicePtr, value: u16, n: usize)
        => |call| gate::launch(call, NULL, Kind::memset([2, n, 1]));
    cuMemsetD32_v2 3020, cuMemsetD32_v2_ptds 7000: (to: DevicePtr, value: c_uint, n: usize)
        => |call| gate::launch(call, NULL, Kind::memset([4, n, 1]));
    cuMemsetD2D8_v2 3020, cuMemsetD2D8_v2_ptds 7000: (to: DevicePtr, pitch: usize, value: u8, w: usize, h: usize)
        => |call| gate::launch(call, NULL, Kind::memset([1, w, h]));
    cuMemsetD2D16_v2 3020, cuMemsetD2D16_v2_ptds 7000: (to: DevicePtr, pitch: usize, value: u16, w: usize, h: usize)
        => |call| gate::launch(call, NULL, Kind::memset([2, w, h]));
    cuMemsetD2D32_v2 3020, cuMemsetD2D32_v2_ptds 7000: (to: DevicePtr, pitch: usize, value: c_uint, w: usize, h: usize)
        => |call| gate::launch(call, NULL, Kind::memset([4, w, h]));
    cuMemsetD8Async 3020, cuMemsetD8Async_ptsz 7000: (to: DevicePtr, value: u8, n: usize, stream: Stream)
        => |call| gate::launch(call, stream, Kind::memset([1, n, 1]));
    cuMemsetD16Async 3020, cuMemsetD16Async_ptsz 7000: (to: DevicePtr, value: u16, n: usize, stream: Stream)
        => |call| gate::launch(call, stream, Kind::memset([2, n, 1]));
    cuMemsetD32Async 3020, cuMemsetD32Async_ptsz 7000: (to: DevicePtr, value: c_uint, n: usize, stream: Stream)
        => |call| gate::launch(call, stream, Kind::memset([4, n, 1]));
    cuMemsetD2D8Async 3020, cuMemsetD2D8Async_ptsz 7000: (to: DevicePtr, pitch: usize, value: u8, w: usize, h: usize, stream: Stream)
        => |call| gate::launch(call, stream, Kind::memset([1, w, h]));
    cuMemsetD2D16Async 3020, cuMemsetD2D16Async_ptsz 7000: (to: DevicePtr, pitch: usize, value: u16, w: usize, h: usize, stream: Stream)
        => |call| gate::launch(call, stream, Kind::memset([2, w, h]));
    cuMemsetD2D32Async 3020, cuMemsetD2D32Async_ptsz 7000: (to: DevicePtr, pitch: usize, value: c_uint, w: usize, h: usize, stream: Stream)
        => |call| gate::launch(call, stream, Kind::memset([4, w, h]));

    // Copies that may stay within one GPU
    cuMemcpy 4000, cuMemcpy_ptds 7000, cuMemcpyDtoD_v2 3020, cuMemcpyDtoD_v2_ptds 7000: (to: DevicePtr, from: DevicePtr, n: usize)
        => |call| copy::blocking(call, Transfer::linear(to, from, n));
    cuMemcpyAsync 4000, cuMemcpyAsync_ptsz 7000, cuMemcpyDtoDAsync_v2 3020, cuMemcpyDtoDAsync_v2_ptsz 7000:
        (to: DevicePtr, from: DevicePtr, n: usize, stream: Stream)
        => |call| copy::queued(call, stream, [Transfer::linear(to, from, n)]);
    cuMemcpyWithAttributesAsync 13020, cuMemcpyWithAttributesAsync_ptsz 13020:
        (to: DevicePtr, from: DevicePtr, n: usize, attributes: Opaque, stream: Stream)
        => |call| copy::queued(call, stream, [Transfer::linear(to, from, n)]);
    cuMemcpyPeer 4000, cuMemcpyPeer_ptds 7000: (to: DevicePtr, to_context: Context, from: DevicePtr, from_context: Context, n: usize)
        => |call| copy::blocking(call, Transfer::linear(to, from, n));
    cuMemcpyPeerAsync 4000, cuMemcpyPeerAsync_ptsz 7000:
        (to: DevicePtr, to_context: Context, from: DevicePtr, from_context: Context, n: usize, stream: Stream)
        => |call| copy::queued(call, stream, [Transfer::linear(to, from, n)]);
    cuMemcpyDtoA_v2 3020, cuMemcpyDtoA_v2_ptds 7000: (to: Array, offset: usize, from: DevicePtr, n: usize)
        => |call| copy::blocking(call, Transfer::with_array(Some(from), n));
    cuMemcpyAtoD_v2 3020, cuMemcpyAtoD_v2_ptds 7000: (to: DevicePtr, from: Array, offset: usize, n: usize)
        => |call| copy::blocking(call, Transfer::with_array(Some(to), n));
    cuMemcpyAtoA_v2 3020, cuMemcpyAtoA_v2_ptds 7000: (to: Array, to_offset: usize, from: Array, from_offset: usize, n: usize)
        => |call| copy::blocking(call, Transfer::with_array(None, n));
    cuMemcpy2D_v2 3020, cuMemcpy2D_v2_ptds 7000, cuMemcpy2DUnaligned_v2 3020, cuMemcpy2DUnaligned_v2_ptds 7000: (what: Ptr<Copy2D>)
        => |call| copy::blocking(call, Transfer::of(what));
    cuMemcpy2DAsync_v2 3020, cuMemcpy2DAsync_v2_ptsz 7000: (what: Ptr<Copy2D>, stream: Stream)
        => |call| copy::queued(call, stream, [Transfer::of(what)]);
    cuMemcpy3D_v2 3020, cuMemcpy3D_v2_ptds 7000, cuMemcpy3DPeer 4000, cuMemcpy3DPeer_ptds 7000: (what: Ptr<Copy3D>)
        => |call| copy::blocking(call, Transfer::of(what));
    cuMemcpy3DAsync_v2 3020, cuMemcpy3DAsync_v2_ptsz 7000, cuMemcpy3DPeerAsync 4000, cuMemcpy3DPeerAsync_ptsz 7000:
        (what: Ptr<Copy3D>, stream: Stream)
        => |call| copy::queued(call, stream, [Transfer::of(what)]);
    cuMemcpy3DWithAttributesAsync 13020, cuMemcpy3DWithAttributesAsync_ptsz 13020: (what: Ptr<BatchCopy>, flags: u64, stream: Stream)
        => |call| copy::queued(call, stream, [Transfer::of(what)]);
    cuMemcpyBatchAsync 12080, cuMemcpyBatchAsync_ptsz 12080:
        (to: Ptr<DevicePtr>, from: Ptr<DevicePtr>, sizes: Ptr<usize>, n: usize, attributes: Opaque, indices: Opaque, kinds: usize, failed: Opaque, stream: Stream)
        => |call| copy::queued(call, stream, Transfer::list(to, from, sizes, n));
    cuMemcpyBatchAsync_v2 13000, cuMemcpyBatchAsync_v2_ptsz 13000:
        (to: Ptr<DevicePtr>, from: Ptr<DevicePtr>, sizes: Ptr<usize>, n: usize, attributes: Opaque, indices: Opaque, kinds: usize, stream: Stream)
        => |call| copy::queued(call, stream, Transfer::list(to, from, sizes, n));
    cuMemcpy3DBatchAsync 12080, cuMemcpy3DBatchAsync_ptsz 12080: (n: usize, list: Ptr<BatchCopy>, failed: Opaque, flags: u64, stream: Stream)
        => |call| copy::queued(call, stream, list.elements(n).map(Transfer::of));
    cuMemcpy3DBatchAsync_v2 13000, cuMemcpy3DBatchAsync_v2_ptsz 13000: (n: usize, list: Ptr<BatchCopy>, flags: u64, stream: Stream)
        => |call| copy::queued(call, stream, list.elements(n).map(Transfer::of));

    // What makes a stream wait without using the GPU's time. These are never held back.
    cuMemcpyHtoD_v2 3020, cuMemcpyHtoD_v2_ptds 7000: (to: DevicePtr, from: Opaque, n: usize) => waits::transfer;
    cuMemcpyDtoH_v2 3020, cuMemcpyDtoH_v2_ptds 7000: (to: Opaque, from: DevicePtr, n: usize) => waits::transfer;
    cuMemcpyHtoDAsync_v2 3020, cuMemcpyHtoDAsync_v2_ptsz 7000: (to: DevicePtr, from: Opaque, n: usize, stream: Stream)
        => |call| waits::stall(call, stream);
    cuMemcpyDtoHAsync_v2 3020, cuMemcpyDtoHAsync_v2_ptsz 7000: (to: Opaque, from: DevicePtr, n: usize, stream: Stream)
        => |call| waits::stall(call, stream);
    cuMemcpyHtoAAsync_v2 3020, cuMemcpyHtoAAsync_v2_ptsz 7000: (to: Array, offset: usize, from: Opaque, n: usize, stream: Stream)
        => |call| waits::stall(call, stream);
    cuMemcpyAtoHAsync_v2 3020, cuMemcpyAtoHAsync_v2_ptsz 7000: (to: Opaque, from: Array, offset: usize, n: usize, stream: Stream)
        => |call| waits::stall(call, stream);
    cuStreamWaitEvent 3020, cuStreamWaitEvent_ptsz 7000: (stream: Stream, event: Event, flags: c_uint)
        => |call| waits::stall(call, stream);
    cuStreamWaitValue32 8000, cuStreamWaitValue32_ptsz 8000, cuStreamWaitValue32_v2 11070, cuStreamWaitValue32_v2_ptsz 11070:
        (stream: Stream, at: DevicePtr, value: u32, flags: c_uint) => |call| waits::stall(call, stream);
    cuStreamWaitValue64 9000, cuStreamWaitValue64_ptsz 9000, cuStreamWaitValue64_v2 11070, cuStreamWaitValue64_v2_ptsz 11070:
        (stream: Stream, at: DevicePtr, value: u64, flags: c_uint) => |call| waits::stall(call, stream);
    cuStreamBatchMemOp 8000, cuStreamBatchMemOp_ptsz 8000, cuStreamBatchMemOp_v2 11070, cuStreamBatchMemOp_v2_ptsz 11070:
        (stream: Stream, count: c_uint, operations: Opaque, flags: c_uint) => |call| waits::stall(call, stream);
    cuLaunchHostFunc 10000, cuLaunchHostFunc_ptsz 10000: (stream: Stream, function: Opaque, data: Opaque)
        => |call| waits::stall(call, stream);
    cuStreamAddCallback 5000, cuStreamAddCallback_ptsz 7000, cuLaunchHostFunc_v2 13010, cuLaunchHostFunc_v2_ptsz 13010:
        (stream: Stream, function: Opaque, data: Opaque, flags: c_uint) => |call| waits::stall(call, stream);
    cuWaitExternalSemaphoresAsync 10000, cuWaitExternalSemaphoresAsync_ptsz 10000:
        (semaphores: Opaque, params: Opaque, count: c_uint, stream: Stream) => |call| waits::stall(call, stream);

    // Where a measurement must end
    cuStreamSynchronize 2000, cuStreamSynchronize_ptsz 7000: (stream: Stream) => |call| waits::synchronise(call, stream);
    cuEventSynchronize 2000: (event: Event) => |call| waits::synchronise(call, NULL);
    cuCtxSynchronize 2000: () => |call| waits::synchronise(call, NULL);
    cuCtxSynchronize_v2 13000: (context: Context) => |call| waits::synchronise(call, NULL);
    cuStreamQuery 2000, cuStreamQuery_ptsz 7000: (stream: Stream) => waits::poll;
    cuEventQuery 2000: (event: Event) => waits::poll;
    cuStreamDestroy 2000, cuStreamDestroy_v2 4000: (stream: Stream) => |call| streams::destroy(call, stream);
    cuStreamBeginCapture 10000, cuStreamBeginCapture_ptsz 10000: (stream: Stream) => |call| capture::begin(call, stream);
    cuStreamBeginCapture_v2 10010, cuStreamBeginCapture_v2_ptsz 10010: (stream: Stream, mode: c_uint)
        => |call| capture::begin(call, stream);
    cuStreamBeginCaptureToGraph 12030, cuStreamBeginCaptureToGraph_ptsz 12030:
        (stream: Stream, graph: Graph, nodes: Opaque, edges: Opaque, count: usize, mode: c_uint)
        => |call| capture::begin(call, stream);
    cuStreamBeginRecaptureToGraph 13030, cuStreamBeginRecaptureToGraph_ptsz 13030:
        (stream: Stream, mode: c_uint, graph: Graph, callback: Opaque, data: Opaque) => |call| capture::begin(call, stream);
    cuStreamBeginCaptureToCig 13010, cuStreamBeginCaptureToCig_ptsz 13010: (stream: Stream, params: Opaque)
        => |call| capture::begin(call, stream);
    cuStreamEndCaptureToCig 13010, cuStreamEndCaptureToCig_ptsz 13010: (stream: Stream) => |call| capture::end(call, stream);
    cuStreamEndCapture 10000, cuStreamEndCapture_ptsz 10000: (stream: Stream, graph: Opaque) => |call| capture::end(call, stream);

    // Contexts
    cuCtxSetCurrent 4000, cuCtxPushCurrent 2000, cuCtxPushCurrent_v2 4000: (context: Context)
        => |call| streams::change_context(call, Some(context));
    cuCtxPopCurrent 2000, cuCtxPopCurrent_v2 4000: (out: Ptr<Context>) => |call| streams::change_context(call, None);
    cuDevicePrimaryCtxRetain 7000: (out: Ptr<Context>, device: Device) => |call| context::retain(call, out, device);
    cuDevicePrimaryCtxRelease 7000, cuDevicePrimaryCtxRelease_v2 11000: (device: Device) => |call| context::release(call, device);
    cuDevicePrimaryCtxReset 7000, cuDevicePrimaryCtxReset_v2 11000: (device: Device) => |call| context::reset(call, device);
    cuCtxCreate_v2 3020: (out: Ptr<Context>, flags: c_uint, device: Device) => |call| context::create(call, out, device);
    cuCtxCreate_v3 11040: (out: Ptr<Context>, affinity: Opaque, count: c_int, flags: c_uint, device: Device)
        => |call| context::create(call, out, device);
    cuCtxCreate_v4 12050: (out: Ptr<Context>, params: Opaque, flags: c_uint, device: Device)
        => |call| context::create(call, out, device);
    cuCtxDestroy 2000, cuCtxDestroy_v2 4000, cuCtxDetach 2000: (context: Context) => |call| context::destroy(call, context);
    cuGreenCtxDestroy 12040: (green: GreenContext) => |call| context::destroy_green(call, green);

    // Allocations with one owner
    cuMemAlloc_v2 3020: (out: Ptr<DevicePtr>, bytes: usize) => |call| plain::allocate(call, out, bytes);
    cuMemAllocManaged 6000: (out: Ptr<DevicePtr>, bytes: usize, flags: c_uint) => |call| plain::allocate_managed(call, out, bytes);
    cuMemAllocPitch_v2 3020: (out: Ptr<DevicePtr>, pitch: Ptr<usize>, width: usize, height: usize, element: c_uint)
        => |call| plain::allocate_pitched(call, out, pitch, width, height);
    cuMemFree_v2 3020: (pointer: DevicePtr) => |call| plain::free(call, pointer);
    cuArrayCreate_v2 3020: (out: Ptr<Array>, shape: Ptr<Array2D>) => |call| plain::create_array(call, out, shape.get().map(Array3D::from), 1);
    cuArray3DCreate_v2 3020: (out: Ptr<Array>, shape: Ptr<Array3D>) => |call| plain::create_array(call, out, shape.get(), 1);
    cuMipmappedArrayCreate 5000: (out: Ptr<Array>, shape: Ptr<Array3D>, levels: c_uint)
        => |call| plain::create_array(call, out, shape.get(), levels);
    cuArrayDestroy 2000, cuMipmappedArrayDestroy 5000: (array: Array) => |call| plain::destroy_array(call, array);

    // Pools
    cuMemAllocAsync 11020, cuMemAllocAsync_ptsz 11020: (out: Ptr<DevicePtr>, bytes: usize, stream: Stream)
        => |call| pools::allocate(call, out, bytes, None, stream);
    cuMemAllocFromPoolAsync 11020, cuMemAllocFromPoolAsync_ptsz 11020: (out: Ptr<DevicePtr>, bytes: usize, pool: Pool, stream: Stream)
        => |call| pools::allocate(call, out, bytes, Some(pool), stream);
    cuMemFreeAsync 11020, cuMemFreeAsync_ptsz 11020: (pointer: DevicePtr, stream: Stream) => |call| plain::free(call, pointer);
    cuMemPoolCreate 11020: (out: Ptr<Pool>, placement: Ptr<Placement>) => |call| pools::create(call, out, placement);
    cuMemPoolDestroy 11020: (pool: Pool) => |call| pools::destroy(call, pool);
    cuMemPoolTrimTo 11020: (pool: Pool, keep: usize) => pools::trim;
    cuDeviceGraphMemTrim 11040: (device: Device) => pools::trim;

    // Graphs that allocate or wait
    cuGraphInstantiate 10000, cuGraphInstantiate_v2 11000: (out: Ptr<GraphExec>, graph: Graph, node: Opaque, log: Opaque, length: usize)
        => |call| graphs::instantiated(graph::instantiate(call, out, graph), out, graph);
    cuGraphInstantiateWithFlags 11040: (out: Ptr<GraphExec>, graph: Graph, flags: u64)
        => |call| graphs::instantiated(graph::instantiate(call, out, graph), out, graph);
    cuGraphInstantiateWithParams 12000, cuGraphInstantiateWithParams_ptsz 12000: (out: Ptr<GraphExec>, graph: Graph, params: Opaque)
        => |call| graphs::instantiated(graph::instantiate(call, out, graph), out, graph);
    cuGraphUpload 11010, cuGraphUpload_ptsz 11010: (exec: GraphExec, stream: Stream) => |call| graphs::upload(call, exec);
    cuGraphExecDestroy 10000: (exec: GraphExec) => |call| graphs::destroy(exec, || graph::destroy(call, exec));
    cuGraphExecUpdate 10020: (exec: GraphExec, graph: Graph, node: Opaque, result: Opaque) => |call| graph::update(call, exec, graph);
    cuGraphExecUpdate_v2 12000: (exec: GraphExec, graph: Graph, result: Opaque) => |call| graph::update(call, exec, graph);

    // Virtual memory management
    cuMemCreate 10020: (out: Ptr<Physical>, bytes: usize, placement: Ptr<Placement>, flags: u64)
        => |call| vmm::create(call, out, bytes, placement);
    cuMemRelease 10020: (handle: Physical) => |call| vmm::release(call, handle);
    cuMemRetainAllocationHandle 11000: (out: Ptr<Physical>, address: DevicePtr) => |call| vmm::retain(call, out, address);
    cuMemImportFromShareableHandle 10020: (out: Ptr<Physical>, shared: Opaque, kind: c_uint) => |call| vmm::import(call, out);
    cuMemMap 10020: (address: DevicePtr, bytes: usize, offset: usize, handle: Physical, flags: u64)
        => |call| vmm::map(call, address, handle);
    cuMemUnmap 10020: (address: DevicePtr, bytes: usize) => |call| vmm::unmap(call, address, bytes);

    // The card as the job sees it
    cuMemGetInfo_v2 3020: (free: Ptr<usize>, total: Ptr<usize>) => |call| info::get(call, free, total);
    cuDeviceTotalMem_v2 3020: (total: Ptr<usize>, device: Device) => |call| info::total(call, total, device);
    nvmlDeviceGetMemoryInfo 0: (device: NvmlDevice, out: Ptr<NvmlMemory>) => |call| nvml::memory(call, device, out);
    nvmlDeviceGetMemoryInfo_v2 0: (device: NvmlDevice, out: Ptr<NvmlMemoryV2>) => |call| nvml::memory_v2(call, device, out);
    nvmlDeviceGetComputeRunningProcesses 0, nvmlDeviceGetGraphicsRunningProcesses 0:
        (device: NvmlDevice, count: Ptr<c_uint>, out: Ptr<NvmlProcessV1>)
        => |call| nvml::processes(call, device, count, out, |entry| entry.pid);
    nvmlDeviceGetComputeRunningProcesses_v2 0, nvmlDeviceGetComputeRunningProcesses_v3 0,
    nvmlDeviceGetGraphicsRunningProcesses_v2 0, nvmlDeviceGetGraphicsRunningProcesses_v3 0:
        (device: NvmlDevice, count: Ptr<c_uint>, out: Ptr<NvmlProcess>)
        => |call| nvml::processes(call, device, count, out, |entry| entry.process.pid);
}
