"""Repeats a step that has two kernels of 1 ms, and waits 18 ms for what its argument names."""

import sys

from common import Burn, cu, new_stream, ok, sleep_in, start

KERNEL = 1000
WAIT = 18_000
# The simulated GPU uploads 12 GB a second.
UPLOAD_BYTES = WAIT * 12_000


def capture_around(middle, stream):
    ok(cu.cuStreamBeginCapture(stream, cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL))
    burn(KERNEL, stream)
    middle(stream)
    burn(KERNEL, stream)
    return ok(cu.cuStreamEndCapture(stream))


def graph_around(middle):
    stream = new_stream()
    graph = ok(cu.cuGraphInstantiate(capture_around(middle, stream), 0))
    return lambda: ok(cu.cuGraphLaunch(graph, stream))


def sleep(stream):
    sleep_in(stream, WAIT)


def graph_with_host_function():
    return graph_around(sleep)


def graph_updated_for_each_launch():
    stream = new_stream()
    graph = capture_around(sleep, stream)
    executable = ok(cu.cuGraphInstantiate(graph, 0))

    def step():
        ok(cu.cuGraphExecUpdate(executable, graph))
        ok(cu.cuGraphLaunch(executable, stream))

    return step


def graph_launched_ahead():
    """It waits only once for many steps."""
    launch = graph_around(sleep)
    return lambda: [launch() for _ in range(100)]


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
