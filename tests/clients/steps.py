"""Repeats a step that has two kernels of 1 ms, and waits 18 ms for what its argument names."""

import ctypes
import sys

from common import Burn, cu, new_stream, ok, start

KERNEL = 1000
WAIT = 18_000
# The simulated GPU uploads 12 GB a second.
UPLOAD_BYTES = WAIT * 12_000


def graph_around(middle):
    stream = new_stream()
    ok(cu.cuStreamBeginCapture(stream, cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL))
    burn(KERNEL, stream)
    middle(stream)
    burn(KERNEL, stream)
    graph = ok(cu.cuGraphInstantiate(ok(cu.cuStreamEndCapture(stream)), 0))
    return lambda: ok(cu.cuGraphLaunch(graph, stream))


def graph_with_host_function():
    # The host function is usleep itself, so no Python runs on the driver's thread.
    driver, usleep = ctypes.CDLL("libcuda.so.1"), ctypes.CDLL(None).usleep

    def sleep(stream):
        status = driver.cuLaunchHostFunc(
            ctypes.c_void_p(int(stream)), usleep, ctypes.c_void_p(WAIT)
        )
        ok((cu.CUresult(status),))

    return graph_around(sleep)


def buffers():
    return ok(cu.cuMemAlloc(UPLOAD_BYTES)), ok(cu.cuMemAllocHost(UPLOAD_BYTES))


def graph_with_upload():
    device, host = buffers()
    return graph_around(lambda stream: ok(cu.cuMemcpyHtoDAsync(device, host, UPLOAD_BYTES, stream)))


def kernels_around(copy, stream=0):
    device, host = buffers()

    def step():
        burn(KERNEL, stream)
        ok(copy(device, host, UPLOAD_BYTES))
        burn(KERNEL, stream)

    return step


def blocking_upload():
    return kernels_around(cu.cuMemcpyHtoD)


def blocking_unified_copy():
    return kernels_around(cu.cuMemcpy)


def blocking_upload_beside_a_stream():
    """The copy is in the legacy stream, with which the kernels' stream keeps order."""
    return kernels_around(cu.cuMemcpyHtoD, ok(cu.cuStreamCreate(0)))


def new_function():
    """The wait is the driver's time to load a function, which the test sets."""

    def step():
        unloaded = Burn()
        unloaded(KERNEL)
        unloaded(KERNEL)

    return step


if __name__ == "__main__":
    start()
    burn = Burn()
    step = globals()[sys.argv[1]]()
    while True:
        step()
        ok(cu.cuCtxSynchronize())
