"""Captures a graph in global mode, a command at a time, while another thread launches."""

import sys
import threading

from common import Burn, cu, new_stream, ok, start


def launch():
    start()
    own = new_stream()
    while not done.is_set():
        burn(500, own)


start()
burn, stream, done = Burn(), new_stream(), threading.Event()
other = threading.Thread(target=launch)
other.start()

for line in sys.stdin:
    match line.strip():
        case "begin":
            burn(500, stream)
            mode = cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL
            ok(cu.cuStreamBeginCapture(stream, mode))
        case "add":
            for _ in range(100):
                burn(50, stream)
        case "end":
            graph = ok(cu.cuGraphInstantiate(ok(cu.cuStreamEndCapture(stream)), 0))
            done.set()
            other.join()
            ok(cu.cuCtxSynchronize())
        case "run":
            ok(cu.cuGraphLaunch(graph, stream))
            ok(cu.cuStreamSynchronize(stream))
    print(ok(cu.cuStreamIsCapturing(stream)).name.rpartition("_")[2], flush=True)
