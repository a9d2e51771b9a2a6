"""Things that a careless shim would break. Each prints the same with gpool as without."""

import ctypes
import os
import queue
import signal
import sys
import threading
from pathlib import Path

from common import MIB, Burn, cu, new_stream, ok, sleep_in, start

GLOBAL = cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL


def bad_arguments():
    driver = ctypes.CDLL("libcuda.so.1")
    out, size, null = ctypes.byref(ctypes.c_uint64()), ctypes.c_size_t, ctypes.c_void_p()

    def attempts():
        return [
            driver.cuMemAlloc_v2(out, size(0)),
            driver.cuMemAlloc_v2(null, size(MIB)),
            driver.cuMemAlloc_v2(out, size(1 << 60)),
            driver.cuMemAllocPitch_v2(out, out, size(64), size(4), 3),
            driver.cuMemAllocAsync(null, size(MIB), null),
            driver.cuMemCreate(out, size(2 * MIB), null, size(0)),
            driver.cuMemFree_v2(size(0)),
            driver.cuMemRelease(size(0)),
            driver.cuMemGetInfo_v2(null, null),
            driver.cuArrayCreate_v2(out, null),
            driver.cuDeviceTotalMem_v2(out, 99),
            driver.cuDevicePrimaryCtxRetain(out, -1),
            driver.cuDevicePrimaryCtxRelease_v2(99),
            driver.cuLaunchKernel(null, 1, 1, 1, 1, 1, 1, 0, null, null, null),
            driver.cuLaunchKernelEx(null, null, null, null),
            driver.cuGraphLaunch(null, null),
            driver.cuMemcpy2D_v2(null),
            driver.cuMemcpy(size(0), size(0), size(8)),
            driver.cuCtxDestroy_v2(null),
            driver.cuCtxSynchronize(),
            driver.cuGetProcAddress_v2(null, null, 12000, size(0), null),
        ]

    print("before cuInit", attempts())
    ok(cu.cuInit(0))
    print("with no context", attempts())
    start()
    print("with one", attempts())


def captures():
    """Captures, again and again, while this thread and another have work in flight."""
    start()
    burn, stream, done = Burn(), new_stream(), threading.Event()

    def launch():
        start()
        own = new_stream()
        while not done.is_set():
            burn(300, own)

    other = threading.Thread(target=launch)
    other.start()
    for _ in range(50):
        for _ in range(3):
            burn(50, stream)
        ok(cu.cuStreamBeginCapture(stream, GLOBAL))
        for _ in range(200):
            burn(5, stream)
        graph = ok(cu.cuStreamEndCapture(stream))
        ok(cu.cuGraphLaunch(ok(cu.cuGraphInstantiate(graph, 0)), stream))
    done.set()
    other.join()
    print("nodes", ok(cu.cuGraphGetNodes(graph))[1])


def graphs_that_wait():
    """A graph is as it was after it has been instantiated, and its updates fare the same."""
    start()
    burn, stream = Burn(), new_stream()
    device, host = ok(cu.cuMemAlloc(MIB)), ok(cu.cuMemAllocHost(MIB))
    back, word = ok(cu.cuMemAllocHost(4)), ctypes.c_uint32.from_address

    def capture(upload=MIB, add=1, middle=lambda: sleep_in(stream, 200)):
        ok(cu.cuStreamBeginCapture(stream, GLOBAL))
        burn(100, stream)
        ok(cu.cuMemcpyHtoDAsync(device, host, upload, stream))
        ok(cu.cuMemsetD8Async(device, add, 1, stream))
        middle()
        burn(100, stream)
        ok(cu.cuMemcpyDtoHAsync(back, device, 4, stream))
        return ok(cu.cuStreamEndCapture(stream))

    def shape(graph):
        nodes = ok(cu.cuGraphGetNodes(graph, ok(cu.cuGraphGetNodes(graph))[1]))[0]
        numbers = {int(node): number for number, node in enumerate(nodes)}
        edges = ok(cu.cuGraphGetEdges(graph, ok(cu.cuGraphGetEdges(graph))[-1]))[:2]
        types = [int(ok(cu.cuGraphNodeGetType(node))) for node in nodes]
        return types, [[numbers[int(node)] for node in ends] for ends in edges]

    def run(executable):
        for step in range(3):
            word(host).value = step << 8
            ok(cu.cuGraphLaunch(executable, stream))
            ok(cu.cuStreamSynchronize(stream))
            print(word(back).value)

    def update(executable, graph):
        info = (ctypes.c_uint64 * 3)()
        handles = (ctypes.c_void_p(int(it)) for it in (executable, graph))
        status = ctypes.CDLL("libcuda.so.1").cuGraphExecUpdate_v2(*handles, info)
        print(status, info[0] & 0xFFFFFFFF, shape(graph))
        run(executable)
        return status

    graph = capture()
    print(cu.cuGraphInstantiate(graph, 1 << 40)[0], shape(graph))
    executable = ok(cu.cuGraphInstantiate(graph, 0))
    clone = ok(cu.cuGraphClone(graph))
    print(shape(graph), shape(clone))
    run(executable)
    assert update(executable, clone) == 0
    assert update(executable, capture(upload=4, add=2)) == 0
    assert update(executable, capture(middle=lambda: burn(1, stream))) != 0
    assert update(executable, capture(middle=lambda: None)) != 0
    ok(cu.cuGraphLaunch(executable, stream))
    ok(cu.cuGraphExecDestroy(executable))

    def allocate():
        ok(cu.cuMemFreeAsync(ok(cu.cuMemAllocAsync(MIB, stream)), stream))

    allocating = capture(middle=allocate)
    run(ok(cu.cuGraphInstantiate(allocating, 0)))
    print(shape(allocating))
    run(ok(cu.cuGraphInstantiate(clone, 0)))
    print(cu.cuDevicePrimaryCtxRelease(0))


def teardown():
    """Streams and contexts go while they have work, and so does the process."""
    for end in [cu.cuDevicePrimaryCtxRelease, cu.cuDevicePrimaryCtxReset] * 5:
        start()
        burn, stream = Burn(), new_stream()
        for _ in range(5):
            burn(100, stream)
            burn(100)
        ok(cu.cuStreamDestroy(stream))
        print(end(0), ok(cu.cuDevicePrimaryCtxGetState(0))[1])
    context = ok(cu.cuCtxCreate(None, 0, 0))
    Burn()(5000)
    print(cu.cuCtxDestroy(context))
    start()
    Burn()(500_000)


def waits_for_host():
    """Nothing ends until hundreds of launches have been made."""
    start()
    burn, stream = Burn(), new_stream()
    flag = ok(cu.cuMemHostAlloc(4, cu.CU_MEMHOSTALLOC_DEVICEMAP))
    ctypes.c_uint32.from_address(flag).value = 0
    ok(cu.cuStreamWaitValue32(stream, ok(cu.cuMemHostGetDevicePointer(flag, 0)), 1, 0))
    for _ in range(300):
        burn(100, stream)
    ok(cu.cuStreamWriteValue32(new_stream(), ok(cu.cuMemHostGetDevicePointer(flag, 0)), 1, 0))
    print(cu.cuStreamSynchronize(stream))


def blocking_streams():
    """An event in the legacy stream would make the writer wait for the waiter."""
    start()
    burn, other = Burn(), new_stream()
    waiter, writer = ok(cu.cuStreamCreate(0)), ok(cu.cuStreamCreate(0))
    flag = ok(cu.cuMemHostAlloc(4, cu.CU_MEMHOSTALLOC_DEVICEMAP))
    ctypes.c_uint32.from_address(flag).value = 0
    address = ok(cu.cuMemHostGetDevicePointer(flag, 0))
    for step in range(1, 100):
        for _ in range(step % 7 + 20):
            burn(30)
        ok(cu.cuStreamWaitValue32(waiter, address, step, 0))
        ok(cu.cuStreamSynchronize(other))
        ok(cu.cuStreamWriteValue32(writer, address, step, 0))
        ok(cu.cuStreamSynchronize(waiter))
    print(step)


def streams_handed_over():
    """Another thread captures and destroys the streams of this one, while this one waits."""
    start()
    burn, own, handed = Burn(), new_stream(), queue.Queue(1)

    def take():
        start()
        while stream := handed.get():
            ok(cu.cuStreamBeginCapture(stream, cu.CUstreamCaptureMode(2)))
            ok(cu.cuGraphDestroy(ok(cu.cuStreamEndCapture(stream))))
            ok(cu.cuStreamDestroy(stream))

    other = threading.Thread(target=take)
    other.start()
    for _ in range(200):
        stream = new_stream()
        for _ in range(20):
            burn(30, stream)
        handed.put(stream)
        ok(cu.cuStreamSynchronize(own))
    handed.put(None)
    other.join()
    print(cu.cuCtxSynchronize())


def signals():
    """No handler is installed, and no other thread takes a signal that this one has blocked."""

    def masks():
        lines = Path("/proc/self/status").read_text().splitlines()
        return [line for line in lines if line.startswith(("SigBlk", "SigIgn", "SigCgt"))]

    threading.Thread().start()
    before = masks()
    start()
    burn = Burn()
    print(masks() == before)
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
    os.kill(os.getpid(), signal.SIGUSR1)
    signal.signal(signal.SIGALRM, lambda *_: None)
    signal.setitimer(signal.ITIMER_REAL, 0.001, 0.001)
    for _ in range(300):
        burn(500)
    print(cu.cuCtxSynchronize(), signal.sigwait([signal.SIGUSR1]))
    signal.setitimer(signal.ITIMER_REAL, 0)


def descriptors():
    """New files get the usual numbers, and children inherit nothing."""
    start()
    Burn()(100)
    print(os.open("/dev/null", os.O_RDONLY), flush=True)
    if os.fork() == 0:
        print(len(os.listdir("/proc/self/fd")), cu.cuMemAlloc(MIB)[0], flush=True)
        os.execvp("ls", ["ls", "/proc/self/fd"])
    os.wait()


def stolen_descriptors():
    """The high descriptors are closed, and their numbers used for a file."""
    start()
    burn = Burn()
    with open("victim", "w+") as victim:
        for number in range(500, 600):
            os.dup2(victim.fileno(), number)
        for _ in range(300):
            burn(1000)
            ok(cu.cuCtxSynchronize())
        print([os.fstat(number).st_size for number in range(500, 600)] == [0] * 100)


def closed_stderr():
    """A refusal has nobody to tell."""
    reader, writer = os.pipe()
    os.close(reader)
    os.dup2(writer, 2)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    start()
    print(cu.cuMemAlloc(1 << 50)[0])


if __name__ == "__main__":
    globals()[sys.argv[1]]()
