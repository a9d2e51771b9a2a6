"""Fills a GPU by the route that its argument names, frees it all, and fills it again.

Prints how many pieces fitted each time, and how far the free memory ended from where it began.
"""

import sys

from common import MIB, OUT_OF_MEMORY, CudaError, cu, new_stream, ok, start

PIECE = 256 * MIB
MOST_PIECES = 40


def freeing(pointer):
    return lambda: ok(cu.cuMemFree(pointer))


def plain():
    return freeing(ok(cu.cuMemAlloc(PIECE)))


def pitched():
    """Half of it is padding."""
    return freeing(ok(cu.cuMemAllocPitch(256, PIECE // 512, 4))[0])


def managed():
    return freeing(ok(cu.cuMemAllocManaged(PIECE, cu.CUmemAttach_flags.CU_MEM_ATTACH_GLOBAL)))


def shape(descriptor):
    descriptor.Width, descriptor.Height, descriptor.NumChannels = 8192, 4096, 2
    descriptor.Format = cu.CUarray_format.CU_AD_FORMAT_FLOAT
    return descriptor


def arrays():
    array = ok(cu.cuArrayCreate(shape(cu.CUDA_ARRAY_DESCRIPTOR())))
    return lambda: ok(cu.cuArrayDestroy(array))


def mipmaps():
    array = ok(cu.cuMipmappedArrayCreate(shape(cu.CUDA_ARRAY3D_DESCRIPTOR()), 1))
    return lambda: ok(cu.cuMipmappedArrayDestroy(array))


def freeing_async(pointer):
    return lambda: ok(cu.cuMemFreeAsync(pointer, stream))


def default_pool():
    return freeing_async(ok(cu.cuMemAllocAsync(PIECE, stream)))


def on_gpu(properties, location=cu.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE):
    properties.location.type = location
    kind = "allocType" if isinstance(properties, cu.CUmemPoolProps) else "type"
    setattr(properties, kind, cu.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED)
    return properties


def hoarding_pools():
    """Each piece has a pool of its own, which keeps it when it is freed."""
    pool = ok(cu.cuMemPoolCreate(on_gpu(cu.CUmemPoolProps())))
    threshold = cu.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
    ok(cu.cuMemPoolSetAttribute(pool, threshold, cu.cuuint64_t(1 << 62)))
    pools.append(pool)
    return freeing_async(ok(cu.cuMemAllocFromPoolAsync(PIECE, pool, stream)))


def vmm():
    """Only its mapping keeps each piece alive."""
    handle = ok(cu.cuMemCreate(PIECE, on_gpu(cu.CUmemAllocationProp()), 0))
    address = ok(cu.cuMemAddressReserve(PIECE, 0, 0, 0))
    ok(cu.cuMemMap(address, PIECE, 0, handle, 0))
    ok(cu.cuMemRelease(ok(cu.cuMemRetainAllocationHandle(int(address)))))
    ok(cu.cuMemRelease(handle))
    return lambda: ok(cu.cuMemUnmap(address, PIECE))


def graphs():
    ok(cu.cuStreamBeginCapture(stream, cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL))
    pointer = ok(cu.cuMemAllocAsync(PIECE, stream))
    graph = ok(cu.cuGraphInstantiate(ok(cu.cuStreamEndCapture(stream)), 0))
    ok(cu.cuGraphLaunch(graph, stream))
    return freeing_async(pointer)


def contexts():
    """Destroying a context frees what was allocated in it."""
    context = ok(cu.cuCtxCreate(None, 0, 0))
    ok(cu.cuMemAlloc(2 * MIB))
    ok(cu.cuCtxPopCurrent())
    return lambda: ok(cu.cuCtxDestroy(context))


def host():
    """None of this is the GPU's memory."""
    location = cu.CUmemLocationType.CU_MEM_LOCATION_TYPE_HOST_NUMA
    handle = ok(cu.cuMemCreate(PIECE, on_gpu(cu.CUmemAllocationProp(), location), 0))
    pool = ok(cu.cuMemPoolCreate(on_gpu(cu.CUmemPoolProps(), location)))
    ok(cu.cuMemAllocFromPoolAsync(PIECE, pool, stream))
    ok(cu.cuMemAllocHost(PIECE))
    return lambda: ok(cu.cuMemRelease(handle))


def fill(route):
    frees = []
    try:
        while len(frees) < MOST_PIECES:
            frees.append(route())
    except CudaError as error:
        if error.args != (OUT_OF_MEMORY,):
            raise
    for free in frees:
        free()
    ok(cu.cuCtxSynchronize())
    return len(frees)


if __name__ == "__main__":
    start()
    stream, pools = new_stream(), []
    before = ok(cu.cuMemGetInfo())[0]
    route = globals()[sys.argv[1]]
    counts = [fill(route), fill(route), fill(plain)]
    for pool in pools:
        ok(cu.cuMemPoolDestroy(pool))
    ok(cu.cuDeviceGraphMemTrim(0))
    print(*counts, before - ok(cu.cuMemGetInfo())[0])
