"""Shares memory with a second process in both of CUDA's ways, and prints what that took from the
free memory, in MiB."""

import ctypes
import multiprocessing
from multiprocessing.reduction import recv_handle, send_handle

from common import MIB, cu, ok, start
from fill import PIECE, on_gpu

BY_DESCRIPTOR = cu.CUmemAllocationHandleType.CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR


def importer(pipe):
    start()
    pipe.send("ready")
    handle = cu.CUipcMemHandle()
    ctypes.memmove(handle.getPtr(), pipe.recv(), 64)
    ok(cu.cuIpcOpenMemHandle(handle, cu.CUipcMem_flags.CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS))
    physical = ok(cu.cuMemImportFromShareableHandle(recv_handle(pipe), BY_DESCRIPTOR))
    ok(cu.cuMemMap(ok(cu.cuMemAddressReserve(PIECE, 0, 0, 0)), PIECE, 0, physical, 0))
    pipe.send("mapped")
    pipe.recv()


if __name__ == "__main__":
    ours, theirs = multiprocessing.Pipe()
    child = multiprocessing.get_context("fork").Process(target=importer, args=(theirs,))
    child.start()
    theirs.close()
    start()
    ours.recv()
    before = ok(cu.cuMemGetInfo())[0]

    exported = ok(cu.cuIpcGetMemHandle(ok(cu.cuMemAlloc(PIECE))))
    ours.send(ctypes.string_at(exported.getPtr(), 64))
    properties = on_gpu(cu.CUmemAllocationProp())
    properties.requestedHandleTypes = BY_DESCRIPTOR
    physical = ok(cu.cuMemCreate(PIECE, properties, 0))
    send_handle(ours, int(ok(cu.cuMemExportToShareableHandle(physical, BY_DESCRIPTOR, 0))), 0)
    ours.recv()
    print((before - ok(cu.cuMemGetInfo())[0]) // MIB)
    ours.send("done")
