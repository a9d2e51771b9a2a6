"""Keeps a GPU busy, for ever, by the route that its argument names."""

import itertools
import sys
import threading

from common import MIB, Burn, cu, new_stream, ok, start

KERNEL = 500


def kernels():
    return lambda: burn(KERNEL)


def extended():
    config = cu.CUlaunchConfig()
    config.gridDimX = config.gridDimY = config.gridDimZ = 1
    config.blockDimX = config.blockDimY = config.blockDimZ = 1
    config.hStream = new_stream()
    return lambda: ok(cu.cuLaunchKernelEx(config, burn.function, burn.params(KERNEL), 0))


def cooperative():
    shape = (1, 1, 1, 1, 1, 1, 0)
    return lambda: ok(cu.cuLaunchCooperativeKernel(burn.function, *shape, 0, burn.params(KERNEL)))


def graphs():
    stream = new_stream()
    ok(cu.cuStreamBeginCapture(stream, cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL))
    for _ in range(10):
        burn(KERNEL // 5, stream)
    graph = ok(cu.cuGraphInstantiate(ok(cu.cuStreamEndCapture(stream)), 0))
    return lambda: ok(cu.cuGraphLaunch(graph, stream))


def streams():
    turns = itertools.cycle([new_stream() for _ in range(8)])
    return lambda: burn(KERNEL, next(turns))


def threads():
    def launch():
        burn(KERNEL, cu.CU_STREAM_PER_THREAD)

    def work():
        start()
        while True:
            launch()

    for _ in range(3):
        threading.Thread(target=work, daemon=True).start()
    return launch


def varied():
    lengths = itertools.cycle([20, 20, 3000, 100, 20, 800])
    return lambda: burn(next(lengths))


def memsets():
    memory = ok(cu.cuMemAlloc(256 * MIB))
    return lambda: ok(cu.cuMemsetD32Async(memory, 0, 64 * MIB, 0))


def copies():
    source, target = (ok(cu.cuMemAlloc(256 * MIB)) for _ in range(2))
    return lambda: ok(cu.cuMemcpyAsync(target, source, 256 * MIB, 0))


def polled():
    """Never waits in the driver, so the shim sees no end to its bursts."""

    def burst():
        for _ in range(20):
            burn(100)
        while cu.cuStreamQuery(0)[0] == cu.CUresult.CUDA_ERROR_NOT_READY:
            pass

    return burst


def uploads():
    """Uses a copy engine all the time, and the GPU's own time hardly at all."""
    stream, size = new_stream(), 128 * MIB
    host, device = ok(cu.cuMemAllocHost(size)), ok(cu.cuMemAlloc(size))

    def step():
        ok(cu.cuMemcpyHtoDAsync(device, host, size, stream))
        burn(KERNEL, stream)

    return step


if __name__ == "__main__":
    start()
    burn = Burn()
    step = globals()[sys.argv[1]]()
    while True:
        step()
