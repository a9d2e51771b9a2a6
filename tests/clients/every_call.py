"""Makes every call that submits work, each variant on a thread of its own.

Each line of input gets a line of JSON: how many calls of each group have returned, and with what.
"""

import ctypes
import json
import sys
import threading
from collections import Counter

from common import MIB, Burn, cu, new_stream, ok, start

driver = ctypes.CDLL("libcuda.so.1")
ok(cu.cuInit(0))
far_context, far = start(1), ok(cu.cuMemAlloc(MIB))
context = start()
burn, a, b = Burn(), ok(cu.cuMemAlloc(MIB)), ok(cu.cuMemAlloc(MIB))
host, stream = ok(cu.cuMemAllocHost(MIB)), new_stream()

ok(cu.cuStreamBeginCapture(stream, cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL))
burn(1, stream)
graph = ok(cu.cuGraphInstantiate(ok(cu.cuStreamEndCapture(stream)), 0))

length = ctypes.c_uint64(1000)
pointer_to_length = ctypes.pointer(length)
params = ctypes.addressof(pointer_to_length)
config = cu.CUlaunchConfig()
config.gridDimX = config.gridDimY = config.gridDimZ = 1
config.blockDimX = config.blockDimY = config.blockDimZ = 1
shapes = []


def shaped(kind, to):
    copy = kind()
    copy.srcMemoryType = copy.dstMemoryType = cu.CUmemorytype.CU_MEMORYTYPE_UNIFIED
    copy.srcDevice, copy.dstDevice, copy.srcPitch, copy.dstPitch = a, to, 64, 64
    copy.WidthInBytes, copy.Height = 64, 2
    if kind is cu.CUDA_MEMCPY3D:
        copy.Depth, copy.srcHeight, copy.dstHeight = 2, 2, 2
    shapes.append(copy)
    return copy.getPtr()


def copies(to):
    flat, solid = shaped(cu.CUDA_MEMCPY2D, to), shaped(cu.CUDA_MEMCPY3D, to)
    return {
        "cuMemcpy": (to, a, 64),
        "cuMemcpyAsync": (to, a, 64, 0),
        "cuMemcpy2D_v2": (flat,),
        "cuMemcpy2DUnaligned_v2": (flat,),
        "cuMemcpy2DAsync_v2": (flat, 0),
        "cuMemcpy3D_v2": (solid,),
        "cuMemcpy3DAsync_v2": (solid, 0),
    }


def between_devices(to, its_context):
    return {
        "cuMemcpyDtoD_v2": (to, a, 64),
        "cuMemcpyDtoDAsync_v2": (to, a, 64, 0),
        "cuMemcpyPeer": (to, its_context, a, context, 64),
        "cuMemcpyPeerAsync": (to, its_context, a, context, 64, 0),
    }


one = (burn.function, 1, 1, 1, 1, 1, 1, 0, 0, params)
GROUPS = {
    "launches": {
        "cuLaunchKernel": (*one, 0),
        "cuLaunchCooperativeKernel": one,
        "cuLaunchKernelEx": (config.getPtr(), burn.function, params, 0),
        "cuGraphLaunch": (graph, 0),
    },
    "memsets": {
        name: arguments
        for bits in (8, 16, 32)
        for name, arguments in {
            f"cuMemsetD{bits}_v2": (a, 0, 16),
            f"cuMemsetD{bits}Async": (a, 0, 16, 0),
            f"cuMemsetD2D{bits}_v2": (a, 64, 0, 16, 2),
            f"cuMemsetD2D{bits}Async": (a, 64, 0, 16, 2, 0),
        }.items()
    },
    "within": copies(b) | between_devices(b, context),
    "peer": copies(far) | between_devices(far, far_context),
    "host": copies(host)
    | {
        "cuMemcpyHtoD_v2": (a, host, 64),
        "cuMemcpyDtoH_v2": (host, a, 64),
        "cuMemcpyHtoDAsync_v2": (a, host, 64, 0),
        "cuMemcpyDtoHAsync_v2": (host, a, 64, 0),
    },
}
returned = {group: [] for group in GROUPS}


def call(group, name, arguments):
    ok(cu.cuCtxSetCurrent(context))
    returned[group].append(driver[name](*(ctypes.c_uint64(int(value)) for value in arguments)))


for line in sys.stdin:
    for group, calls in GROUPS.items() if line.strip() == "go" else []:
        for name, arguments in calls.items():
            suffix = "_ptsz" if "Async" in name or "Launch" in name else "_ptds"
            for variant in name, name + suffix:
                threading.Thread(target=call, args=(group, variant, arguments)).start()
    print(json.dumps({group: Counter(codes) for group, codes in returned.items()}), flush=True)
