//! Every function that the library exports. A function that is not here is not modelled.
//!
//! The number after a symbol is the version of CUDA from which `cuGetProcAddress` answers with it. A line
//! omits trailing parameters that its handler has no use for.

#[cfg(test)]
mod tests;

use crate::graph::{self, capture, exec, inspect};
use crate::memory::share::Voucher;
use crate::memory::{alloc, array, copy, fill, pointer, pool, share, vmm};
use crate::resolver::{self, Export, exports};
use crate::{
    context, device, event, host, launch, library, loading, module, private, process, status,
    stream,
};

pub const TABLES: &[&[Export]] =
    &[ENTRY, DECLINED, CONTEXTS, CODE, STREAMS, MEMORY, COPIES, GRAPHS];

exports! { bare ENTRY:
    cuInit 2000 => process::init(flags);
    cuDriverGetVersion 2020 => process::version(out);
    cuGetErrorName 6000 => status::name(code, out);
    cuGetErrorString 6000 => status::description(code, out);
    cuGetProcAddress 11030 => resolver::get_v1(name, out, version, flags);
    cuGetProcAddress_v2 12000 => resolver::get(name, out, version, flags, status);
    cuGetExportTable 3000 => private::find(out, id);
}

exports! { bare DECLINED:
    // The versions from before CUDA 3.2, which have 32-bit sizes and addresses.
    cuDeviceTotalMem 2000, cuMemGetInfo 2000, cuMemAlloc 2000, cuMemAllocPitch 2000, cuMemFree 2000,
        cuModuleGetGlobal 2000, cuMemGetAddressRange 2000, cuMemAllocHost 2000, cuMemHostGetDevicePointer 2020,
        cuArrayCreate 2000, cuArrayGetDescriptor 2000, cuArray3DCreate 2000,
        cuArray3DGetDescriptor 2000, cuMemcpyHtoD 2000, cuMemcpyDtoH 2000, cuMemcpyDtoD 2000,
        cuMemcpyDtoA 2000, cuMemcpyAtoD 2000, cuMemcpyHtoA 2000, cuMemcpyAtoH 2000,
        cuMemcpyAtoA 2000, cuMemcpy2D 2000, cuMemcpy2DUnaligned 2000, cuMemcpy3D 2000,
        cuMemcpyHtoDAsync 2000, cuMemcpyDtoHAsync 2000, cuMemcpyDtoDAsync 3000,
        cuMemcpyHtoAAsync 2000, cuMemcpyAtoHAsync 2000, cuMemcpy2DAsync 2000, cuMemcpy3DAsync 2000,
        cuMemsetD8 2000, cuMemsetD16 2000, cuMemsetD32 2000, cuMemsetD2D8 2000, cuMemsetD2D16 2000,
        cuMemsetD2D32 2000 => resolver::declined();
    // cuda.core, on which Numba is built, refuses a driver that lacks any of these.
    cuGreenCtxCreate 12040, cuGreenCtxDestroy 12040, cuGreenCtxStreamCreate 12050,
        cuCtxFromGreenCtx 12040, cuDevResourceGenerateDesc 12040, cuIpcOpenEventHandle 4010,
        cuMemPoolSetAccess 11020, cuMemPoolImportFromShareableHandle 11020,
        cuMemPoolImportPointer 11020, cuGraphNodeSetParams 12020,
        cuGraphChildGraphNodeGetGraph 10000, cuUserObjectCreate 11030, cuUserObjectRelease 11030,
        cuGraphRetainUserObject 11030, cuGraphReleaseUserObject 11030, cuLinkDestroy 5050,
        cuGraphicsUnmapResources 3000, cuGraphicsUnmapResources_ptsz 7000,
        cuGraphicsUnregisterResource 3000, cuTexObjectCreate 5000, cuTexObjectDestroy 5000,
        cuSurfObjectCreate 5000, cuSurfObjectDestroy 5000 => resolver::declined();
}

exports! { locked CONTEXTS:
    cuDeviceGet 2000 => device::get(out, ordinal);
    cuDeviceGetCount 2000 => device::count(out);
    cuDeviceGetName 2000 => device::name(out, capacity, device);
    cuDeviceGetUuid 9020 => device::card_uuid(out, device);
    cuDeviceGetUuid_v2 11040 => device::uuid(out, device);
    cuDeviceGetPCIBusId 4010 => device::pci_address(out, capacity, device);
    cuDeviceGetByPCIBusId 4010 => device::by_pci_address(out, address);
    cuDeviceTotalMem_v2 3020 => device::total_memory(out, device);
    cuDeviceGetAttribute 2000 => device::attribute(out, attribute, device);
    cuDeviceComputeCapability 2000 => device::capability(major, minor, device);
    cuDeviceCanAccessPeer 4000 => device::can_access_peer(out, device, peer);
    cuDevicePrimaryCtxRetain 7000 => context::retain_primary(out, device);
    cuDevicePrimaryCtxRelease 7000, cuDevicePrimaryCtxRelease_v2 11000
        => context::release_primary(device);
    cuDevicePrimaryCtxReset 7000, cuDevicePrimaryCtxReset_v2 11000
        => context::reset_primary(device);
    cuDevicePrimaryCtxSetFlags 7000, cuDevicePrimaryCtxSetFlags_v2 11000
        => context::set_primary_flags(device, flags);
    cuDevicePrimaryCtxGetState 7000 => context::primary_state(device, flags, active);
    cuCtxCreate 2000, cuCtxCreate_v2 3020 => context::create(out, flags, device);
    cuCtxCreate_v3 11040 => context::create_v3(out, affinities, count, flags, device);
    cuCtxCreate_v4 12050 => context::create_v4(out, params, flags, device);
    cuCtxDestroy 2000, cuCtxDestroy_v2 4000 => context::destroy(context);
    cuCtxPushCurrent 2000, cuCtxPushCurrent_v2 4000 => context::push(context);
    cuCtxPopCurrent 2000, cuCtxPopCurrent_v2 4000 => context::pop(out);
    cuCtxSetCurrent 4000 => context::set_current(context);
    cuCtxGetCurrent 4000 => context::get_current(out);
    cuCtxGetDevice 2000 => context::current_device(out);
    cuCtxGetDevice_v2 13000 => context::device(out, context);
    cuCtxSynchronize 2000 => context::synchronize_current();
    cuCtxSynchronize_v2 13000 => context::synchronize(context);
    cuCtxGetId 12000 => context::id(context, out);
    cuCtxGetApiVersion 3020 => context::api_version(context, out);
    cuCtxGetFlags 7000 => context::flags(out);
    cuCtxGetLimit 3010 => context::get_limit(out, limit);
    cuCtxSetLimit 3010 => context::set_limit(limit, value);
    cuCtxGetStreamPriorityRange 5050 => context::priority_range(least, greatest);
    cuCtxEnablePeerAccess 4000 => context::enable_peer(peer, flags);
    cuCtxDisablePeerAccess 4000 => context::disable_peer(peer);
}

exports! { locked CODE:
    cuModuleLoad 2000 => module::load_file(out, path);
    cuModuleLoadData 2000, cuModuleLoadDataEx 2010, cuModuleLoadFatBinary 2000
        => module::load_data(out, image);
    cuModuleUnload 2000 => module::unload(module);
    cuModuleGetLoadingMode 11070 => module::loading_mode(out);
    cuModuleGetFunction 2000 => module::get_function(out, module, name);
    cuModuleGetGlobal_v2 3020 => module::get_global(out, len, module);
    cuModuleGetTexRef 2000, cuModuleGetSurfRef 3000 => module::get_reference(out, module);
    cuFuncLoad 12040 => loading::load(function);
    cuFuncIsLoaded 12040 => loading::is_loaded(out, function);
    cuFuncGetName 12030 => module::function_name(out, function);
    cuFuncGetModule 11000 => module::function_module(out, function);
    cuFuncGetAttribute 2020 => module::get_attribute(out, attribute, function);
    cuFuncSetAttribute 9000 => module::set_attribute(function, attribute, value);
    cuFuncSetCacheConfig 3000 => module::set_cache_config(function, config);
    cuOccupancyMaxActiveBlocksPerMultiprocessor 6050,
        cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags 7000
        => module::occupancy(out, function, threads, shared);
    cuOccupancyMaxPotentialBlockSize 6050, cuOccupancyMaxPotentialBlockSizeWithFlags 7000
        => module::best_block(blocks, threads, function, shared_for_size, shared, limit);
    cuLibraryLoadData 12000 => library::load_data(out, image);
    cuLibraryLoadFromFile 12000 => library::load_file(out, path);
    cuLibraryUnload 12000 => library::unload(library);
    cuLibraryGetModule 12000 => library::get_module(out, library);
    cuLibraryGetKernel 12000 => library::get_kernel(out, library, name);
    cuKernelGetFunction 12000 => library::kernel_function(out, kernel);
    cuKernelGetLibrary 12050 => library::kernel_library(out, kernel);
    cuKernelGetName 12030 => library::kernel_name(out, kernel);
    cuKernelGetAttribute 12000 => library::get_attribute(out, attribute, kernel, device);
    cuKernelSetAttribute 12000 => library::set_attribute(attribute, value, kernel, device);
    cuLaunchKernel 4000, cuLaunchKernel_ptsz 7000
        => launch::kernel(function, gx, gy, gz, bx, by, bz, shared, stream, params, extra);
    cuLaunchCooperativeKernel 9000, cuLaunchCooperativeKernel_ptsz 9000
        => launch::cooperative(function, gx, gy, gz, bx, by, bz, shared, stream, params);
    cuLaunchKernelEx 11060, cuLaunchKernelEx_ptsz 11060
        => launch::configured(config, function, params, extra);
}

exports! { locked STREAMS:
    cuStreamCreate 2000 => stream::create(out, flags);
    cuStreamCreateWithPriority 5050 => stream::create_with_priority(out, flags, priority);
    cuStreamDestroy 2000, cuStreamDestroy_v2 4000 => stream::destroy(stream);
    cuStreamQuery 2000, cuStreamQuery_ptsz 7000 => stream::query(stream);
    cuStreamSynchronize 2000, cuStreamSynchronize_ptsz 7000 => stream::synchronize(stream);
    cuStreamGetCtx 9020, cuStreamGetCtx_ptsz 9020 => stream::context(stream, out);
    cuStreamGetCtx_v2 12050, cuStreamGetCtx_v2_ptsz 12050 => stream::context_v2(stream, out, green);
    cuStreamGetDevice 12080, cuStreamGetDevice_ptsz 12080 => stream::device(stream, out);
    cuStreamGetId 12000, cuStreamGetId_ptsz 12000 => stream::id(stream, out);
    cuStreamGetFlags 5050, cuStreamGetFlags_ptsz 7000 => stream::flags(stream, out);
    cuStreamGetPriority 5050, cuStreamGetPriority_ptsz 7000 => stream::priority(stream, out);
    cuStreamWaitEvent 3020, cuStreamWaitEvent_ptsz 7000
        => event::make_stream_wait(stream, event, flags);
    cuEventCreate 2000 => event::create(out, flags);
    cuEventDestroy 2000, cuEventDestroy_v2 4000 => event::destroy(event);
    cuEventRecord 2000, cuEventRecord_ptsz 7000 => event::record(event, stream);
    cuEventRecordWithFlags 11010, cuEventRecordWithFlags_ptsz 11010
        => event::record_with_flags(event, stream, flags);
    cuEventQuery 2000 => event::query(event);
    cuEventSynchronize 2000 => event::synchronize(event);
    cuEventElapsedTime 2000, cuEventElapsedTime_v2 12080 => event::elapsed(out, start, end);
    cuLaunchHostFunc 10000, cuLaunchHostFunc_ptsz 10000, cuLaunchHostFunc_v2 13010,
        cuLaunchHostFunc_v2_ptsz 13010 => host::launch(stream, function, data);
    cuStreamAddCallback 5000, cuStreamAddCallback_ptsz 7000
        => host::add_callback(stream, function, data, flags);
    cuStreamWaitValue32 8000, cuStreamWaitValue32_ptsz 8000, cuStreamWaitValue32_v2 11070,
        cuStreamWaitValue32_v2_ptsz 11070 => host::wait_32(stream, address, value, flags);
    cuStreamWaitValue64 9000, cuStreamWaitValue64_ptsz 9000, cuStreamWaitValue64_v2 11070,
        cuStreamWaitValue64_v2_ptsz 11070 => host::wait_64(stream, address, value, flags);
    cuStreamWriteValue32 8000, cuStreamWriteValue32_ptsz 8000, cuStreamWriteValue32_v2 11070,
        cuStreamWriteValue32_v2_ptsz 11070 => host::write_32(stream, address, value);
    cuStreamWriteValue64 9000, cuStreamWriteValue64_ptsz 9000, cuStreamWriteValue64_v2 11070,
        cuStreamWriteValue64_v2_ptsz 11070 => host::write_64(stream, address, value);
}

exports! { locked MEMORY:
    cuMemGetInfo_v2 3020 => alloc::info(free, total);
    cuMemAlloc_v2 3020 => alloc::plain(out, len);
    cuMemAllocPitch_v2 3020 => alloc::pitched(out, pitch, width, height, element);
    cuMemAllocManaged 6000 => alloc::managed(out, len, flags);
    cuMemAdvise 8000, cuMemAdvise_v2 12020 => alloc::advise(address, len);
    cuMemPrefetchAsync 8000, cuMemPrefetchAsync_ptsz 8000
        => alloc::prefetch_v1(address, len, device, stream);
    cuMemPrefetchAsync_v2 12020, cuMemPrefetchAsync_v2_ptsz 12020
        => alloc::prefetch(address, len, location, flags, stream);
    cuMemFree_v2 3020 => alloc::free(address);
    cuMemAllocHost_v2 3020 => alloc::host(out, len);
    cuMemHostAlloc 2020 => alloc::host_with_flags(out, len, flags);
    cuMemFreeHost 2000 => alloc::free_host(address);
    cuMemHostRegister 4000, cuMemHostRegister_v2 6050 => alloc::register(address, len);
    cuMemHostUnregister 4000 => alloc::unregister(address);
    cuMemHostGetDevicePointer_v2 3020 => alloc::host_device_pointer(out, address, flags);
    cuMemHostGetFlags 2030 => alloc::host_flags(out, address);
    cuMemGetAddressRange_v2 3020 => pointer::range(start, len, address);
    cuPointerGetAttribute 4000 => pointer::attribute(out, attribute, address);
    cuPointerGetAttributes 7000 => pointer::attributes(count, attributes, outs, address);
    cuArrayCreate_v2 3020 => array::create_2d(out, shape);
    cuArray3DCreate_v2 3020 => array::create_3d(out, shape);
    cuArrayGetDescriptor_v2 3020 => array::describe_2d(out, array);
    cuArray3DGetDescriptor_v2 3020 => array::describe_3d(out, array);
    cuArrayDestroy 2000 => array::destroy(array);
    cuMipmappedArrayCreate 5000 => array::create_mipmap(out, shape, levels);
    cuMipmappedArrayGetLevel 5000 => array::mipmap_level(out, mipmap, level);
    cuMipmappedArrayDestroy 5000 => array::destroy_mipmap(mipmap);
    cuMemAllocAsync 11020, cuMemAllocAsync_ptsz 11020 => pool::allocate(out, len, stream);
    cuMemAllocFromPoolAsync 11020, cuMemAllocFromPoolAsync_ptsz 11020
        => pool::allocate_from(out, len, pool, stream);
    cuMemFreeAsync 11020, cuMemFreeAsync_ptsz 11020 => pool::free(address, stream);
    cuMemPoolCreate 11020 => pool::create(out, properties);
    cuMemPoolDestroy 11020 => pool::destroy(pool);
    cuMemPoolTrimTo 11020 => pool::trim(pool, keep);
    cuMemPoolGetAttribute 11020 => pool::get_attribute(pool, attribute, out);
    cuMemPoolSetAttribute 11020 => pool::set_attribute(pool, attribute, value);
    cuDeviceGetDefaultMemPool 11020 => pool::get_default(out, device);
    cuDeviceGetMemPool 11020 => pool::get_current(out, device);
    cuDeviceSetMemPool 11020 => pool::set_current(device, pool);
    cuMemGetAllocationGranularity 10020 => vmm::granularity(out, properties);
    cuMemAddressReserve 10020 => vmm::reserve(out, len, alignment);
    cuMemAddressFree 10020 => vmm::unreserve(address, len);
    cuMemCreate 10020 => vmm::create(out, len, properties, flags);
    cuMemRelease 10020 => vmm::release(handle);
    cuMemRetainAllocationHandle 11000 => vmm::retain(out, address);
    cuMemGetAllocationPropertiesFromHandle 10020 => vmm::properties(out, handle);
    cuMemMap 10020 => vmm::map(address, len, offset, handle, flags);
    cuMemUnmap 10020 => vmm::unmap(address, len);
    cuMemSetAccess 10020 => vmm::set_access(address, len, list, count);
    cuMemGetAccess 10020 => vmm::get_access(out, location, address);
    cuMemExportToShareableHandle 10020 => share::export(out, handle, handle_type, flags);
    cuMemImportFromShareableHandle 10020 => share::import(out, descriptor, handle_type);
    cuIpcGetMemHandle 4010 => share::ipc_export(out, address);
    cuIpcOpenMemHandle 4010, cuIpcOpenMemHandle_v2 11000 => share::ipc_open(out, handle: Voucher);
    cuIpcCloseMemHandle 4010 => share::ipc_close(address);
}

exports! { locked COPIES:
    cuMemcpy 4000, cuMemcpy_ptds 7000 => copy::any(to, from, len);
    cuMemcpyAsync 4000, cuMemcpyAsync_ptsz 7000 => copy::any_async(to, from, len, stream);
    cuMemcpyHtoD_v2 3020, cuMemcpyHtoD_v2_ptds 7000 => copy::upload(to, from, len);
    cuMemcpyHtoDAsync_v2 3020, cuMemcpyHtoDAsync_v2_ptsz 7000
        => copy::upload_async(to, from, len, stream);
    cuMemcpyDtoH_v2 3020, cuMemcpyDtoH_v2_ptds 7000 => copy::download(to, from, len);
    cuMemcpyDtoHAsync_v2 3020, cuMemcpyDtoHAsync_v2_ptsz 7000
        => copy::download_async(to, from, len, stream);
    cuMemcpyDtoD_v2 3020, cuMemcpyDtoD_v2_ptds 7000 => copy::within(to, from, len);
    cuMemcpyDtoDAsync_v2 3020, cuMemcpyDtoDAsync_v2_ptsz 7000
        => copy::within_async(to, from, len, stream);
    cuMemcpyPeer 4000, cuMemcpyPeer_ptds 7000
        => copy::peer(to, to_context, from, from_context, len);
    cuMemcpyPeerAsync 4000, cuMemcpyPeerAsync_ptsz 7000
        => copy::peer_async(to, to_context, from, from_context, len, stream);
    cuMemcpyHtoA_v2 3020, cuMemcpyHtoA_v2_ptds 7000, cuMemcpyDtoA_v2 3020, cuMemcpyDtoA_v2_ptds 7000
        => copy::to_array(to, offset, from, len);
    cuMemcpyHtoAAsync_v2 3020, cuMemcpyHtoAAsync_v2_ptsz 7000
        => copy::to_array_async(to, offset, from, len, stream);
    cuMemcpyAtoH_v2 3020, cuMemcpyAtoH_v2_ptds 7000, cuMemcpyAtoD_v2 3020, cuMemcpyAtoD_v2_ptds 7000
        => copy::from_array(to, from, offset, len);
    cuMemcpyAtoHAsync_v2 3020, cuMemcpyAtoHAsync_v2_ptsz 7000
        => copy::from_array_async(to, from, offset, len, stream);
    cuMemcpyAtoA_v2 3020, cuMemcpyAtoA_v2_ptds 7000
        => copy::between_arrays(to, to_offset, from, from_offset, len);
    cuMemcpy2D_v2 3020, cuMemcpy2D_v2_ptds 7000, cuMemcpy2DUnaligned_v2 3020,
        cuMemcpy2DUnaligned_v2_ptds 7000 => copy::planar(copy);
    cuMemcpy2DAsync_v2 3020, cuMemcpy2DAsync_v2_ptsz 7000 => copy::planar_async(copy, stream);
    cuMemcpy3D_v2 3020, cuMemcpy3D_v2_ptds 7000, cuMemcpy3DPeer 4000, cuMemcpy3DPeer_ptds 7000
        => copy::solid(copy);
    cuMemcpy3DAsync_v2 3020, cuMemcpy3DAsync_v2_ptsz 7000, cuMemcpy3DPeerAsync 4000,
        cuMemcpy3DPeerAsync_ptsz 7000 => copy::solid_async(copy, stream);
    cuMemsetD8_v2 3020, cuMemsetD8_v2_ptds 7000 => fill::d8(to, value, count);
    cuMemsetD8Async 3020, cuMemsetD8Async_ptsz 7000 => fill::d8_async(to, value, count, stream);
    cuMemsetD2D8_v2 3020, cuMemsetD2D8_v2_ptds 7000
        => fill::planar_d8(to, pitch, value, width, height);
    cuMemsetD2D8Async 3020, cuMemsetD2D8Async_ptsz 7000
        => fill::planar_d8_async(to, pitch, value, width, height, stream);
    cuMemsetD16_v2 3020, cuMemsetD16_v2_ptds 7000 => fill::d16(to, value, count);
    cuMemsetD16Async 3020, cuMemsetD16Async_ptsz 7000 => fill::d16_async(to, value, count, stream);
    cuMemsetD2D16_v2 3020, cuMemsetD2D16_v2_ptds 7000
        => fill::planar_d16(to, pitch, value, width, height);
    cuMemsetD2D16Async 3020, cuMemsetD2D16Async_ptsz 7000
        => fill::planar_d16_async(to, pitch, value, width, height, stream);
    cuMemsetD32_v2 3020, cuMemsetD32_v2_ptds 7000 => fill::d32(to, value, count);
    cuMemsetD32Async 3020, cuMemsetD32Async_ptsz 7000 => fill::d32_async(to, value, count, stream);
    cuMemsetD2D32_v2 3020, cuMemsetD2D32_v2_ptds 7000
        => fill::planar_d32(to, pitch, value, width, height);
    cuMemsetD2D32Async 3020, cuMemsetD2D32Async_ptsz 7000
        => fill::planar_d32_async(to, pitch, value, width, height, stream);
}

exports! { locked GRAPHS:
    cuStreamBeginCapture 10000, cuStreamBeginCapture_ptsz 10000 => capture::begin_v1(stream);
    cuStreamBeginCapture_v2 10010, cuStreamBeginCapture_v2_ptsz 10010
        => capture::begin(stream, mode);
    cuStreamEndCapture 10000, cuStreamEndCapture_ptsz 10000 => capture::end(stream, out);
    cuStreamIsCapturing 10000, cuStreamIsCapturing_ptsz 10000
        => capture::is_capturing(stream, status);
    cuStreamGetCaptureInfo 10010, cuStreamGetCaptureInfo_ptsz 10010
        => capture::info_v1(stream, status, id);
    cuStreamGetCaptureInfo_v2 11030, cuStreamGetCaptureInfo_v2_ptsz 11030
        => capture::info_v2(stream, status, id, graph, nodes, count);
    cuStreamGetCaptureInfo_v3 12030, cuStreamGetCaptureInfo_v3_ptsz 12030
        => capture::info_v3(stream, status, id, graph, nodes, edges, count);
    cuThreadExchangeStreamCaptureMode 10010 => capture::exchange_mode(mode);
    cuGraphCreate 10000 => graph::create(out, flags);
    cuGraphDestroy 10000 => graph::destroy(graph);
    cuGraphDestroyNode 10000 => graph::destroy_node(node);
    cuGraphAddEmptyNode 10000 => graph::add_empty(out, graph, after, count);
    cuGraphAddEventRecordNode 11010 => graph::add_event_record(out, graph, after, count, event);
    cuGraphAddKernelNode 10000 => graph::add_kernel_v1(out, graph, after, count, params);
    cuGraphAddKernelNode_v2 12000 => graph::add_kernel(out, graph, after, count, params);
    cuGraphAddMemAllocNode 11040 => graph::memory::add_allocation(out, graph, after, count, params);
    cuGraphAddMemFreeNode 11040 => graph::memory::add_free(out, graph, after, count, address);
    cuGraphMemAllocNodeGetParams 11040 => graph::memory::allocation_params(node, out);
    cuGraphMemFreeNodeGetParams 11040 => graph::memory::free_params(node, out);
    cuGraphAddDependencies 10000 => graph::add_dependencies_v1(graph, from, to, count);
    cuGraphAddDependencies_v2 12030 => graph::add_dependencies(graph, from, to, data, count);
    cuGraphRemoveDependencies 10000 => graph::remove_dependencies_v1(graph, from, to, count);
    cuGraphRemoveDependencies_v2 12030 => graph::remove_dependencies(graph, from, to, data, count);
    cuGraphClone 10000 => graph::clone::graph(out, original);
    cuGraphNodeFindInClone 10000 => graph::clone::find_node(out, original, graph);
    cuGraphGetNodes 10000 => inspect::nodes(graph, out, count);
    cuGraphGetRootNodes 10000 => inspect::roots(graph, out, count);
    cuGraphGetEdges 10000 => inspect::edges_v1(graph, from, to, count);
    cuGraphGetEdges_v2 12030 => inspect::edges(graph, from, to, data, count);
    cuGraphNodeGetDependencies 10000 => inspect::dependencies_v1(node, out, count);
    cuGraphNodeGetDependencies_v2 12030 => inspect::dependencies(node, out, data, count);
    cuGraphNodeGetDependentNodes 10000 => inspect::dependents_v1(node, out, count);
    cuGraphNodeGetDependentNodes_v2 12030 => inspect::dependents(node, out, data, count);
    cuGraphNodeGetType 10000 => inspect::node_type(node, out);
    cuGraphMemcpyNodeGetParams 10000 => inspect::copy_params(node, out);
    cuGraphEventRecordNodeGetEvent 11010 => inspect::recorded_event(node, out);
    cuGraphExecEventRecordNodeSetEvent 11010 => exec::set_recorded_event(exec, node, event);
    cuGraphInstantiate 10000, cuGraphInstantiate_v2 11000 => exec::instantiate_v1(out, graph);
    cuGraphInstantiateWithFlags 11040 => exec::instantiate(out, graph, flags);
    cuGraphInstantiateWithParams 12000, cuGraphInstantiateWithParams_ptsz 12000
        => exec::instantiate_with_params(out, graph, params);
    cuGraphUpload 11010, cuGraphUpload_ptsz 11010 => exec::upload(exec, stream);
    cuGraphLaunch 10000, cuGraphLaunch_ptsz 10000 => exec::launch(exec, stream);
    cuGraphExecUpdate 10020 => graph::update::update_v1(exec, graph, node, result);
    cuGraphExecUpdate_v2 12000 => graph::update::update(exec, graph, info);
    cuGraphExecDestroy 10000 => exec::destroy(exec);
    cuDeviceGetGraphMemAttribute 11040 => graph::memory::get_attribute(device, attribute, out);
    cuDeviceSetGraphMemAttribute 11040 => graph::memory::set_attribute(device, attribute, value);
    cuDeviceGraphMemTrim 11040 => graph::memory::trim(device);
}
