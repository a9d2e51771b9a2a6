"""Gives streams work that cannot start, and destroys them when it is told to."""

import ctypes
import sys

from common import Burn, cu, new_stream, ok, start

start()
burn, own, streams = Burn(), new_stream(), [new_stream() for _ in range(2)]
flag = ok(cu.cuMemHostAlloc(4, cu.CU_MEMHOSTALLOC_DEVICEMAP))
ctypes.c_uint32.from_address(flag).value = 0
for line in sys.stdin:
    match line.strip():
        case "launch":
            for _ in range(50):
                burn(50, own)
                ok(cu.cuStreamSynchronize(own))
            for stream in streams:
                ok(cu.cuStreamWaitValue32(stream, ok(cu.cuMemHostGetDevicePointer(flag, 0)), 1, 0))
                for _ in range(200):
                    burn(50, stream)
        case "destroy":
            for stream in streams:
                ok(cu.cuStreamDestroy(stream))
        case "wait":
            ok(cu.cuStreamSynchronize(own))
    print("done", flush=True)
