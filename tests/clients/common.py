"""What the clients share. They use NVIDIA's cuda-bindings, and know nothing of gpool."""

import ctypes
import mmap
from pathlib import Path

from cuda.bindings import driver as cu

MIB = 1 << 20
OUT_OF_MEMORY = cu.CUresult.CUDA_ERROR_OUT_OF_MEMORY
BURN_PTX = Path(__file__).parents[2] / "load/src/burn.ptx"
RENDEZVOUS_PTX = BURN_PTX.with_name("rendezvous.ptx")


class CudaError(Exception):
    pass


def ok(result):
    """The values that a call returns, given that it succeeded."""
    status, *values = result
    if status != cu.CUresult.CUDA_SUCCESS:
        raise CudaError(status)
    return values[0] if len(values) == 1 else values


def start(ordinal=0):
    ok(cu.cuInit(0))
    context = ok(cu.cuDevicePrimaryCtxRetain(ok(cu.cuDeviceGet(ordinal))))
    ok(cu.cuCtxSetCurrent(context))
    return context


def new_stream():
    return ok(cu.cuStreamCreate(cu.CUstream_flags.CU_STREAM_NON_BLOCKING))


def sleep_in(stream, microseconds):
    """The host function is usleep itself, so no Python runs on the driver's thread."""
    launch, usleep = ctypes.CDLL("libcuda.so.1").cuLaunchHostFunc, ctypes.CDLL(None).usleep
    status = launch(ctypes.c_void_p(int(stream)), usleep, ctypes.c_void_p(microseconds))
    ok((cu.CUresult(status),))


class Burn:
    def __init__(self):
        module = ok(cu.cuModuleLoadData(BURN_PTX.read_bytes() + b"\0"))
        self.function = ok(cu.cuModuleGetFunction(module, b"burn"))

    @staticmethod
    def params(microseconds):
        return (microseconds * 1000,), (ctypes.c_uint64,)

    def __call__(self, microseconds, stream=0):
        params = self.params(microseconds)
        ok(cu.cuLaunchKernel(self.function, 1, 1, 1, 1, 1, 1, 0, stream, params, 0))


def shared_words():
    """A page of 64-bit zeros that forked children share."""
    return (ctypes.c_uint64 * (mmap.PAGESIZE // 8)).from_buffer(mmap.mmap(-1, mmap.PAGESIZE))


def register(words):
    """Lets the kernels of all this process's contexts reach the words."""
    flags = cu.CU_MEMHOSTREGISTER_PORTABLE | cu.CU_MEMHOSTREGISTER_DEVICEMAP
    ok(cu.cuMemHostRegister(ctypes.addressof(words), ctypes.sizeof(words), flags))


class Rendezvous:
    """A kernel that sets `words[signal]` to `value`, and spins until `words[awaited]` has it."""

    def __init__(self, words):
        module = ok(cu.cuModuleLoadData(RENDEZVOUS_PTX.read_bytes() + b"\0"))
        self.function = ok(cu.cuModuleGetFunction(module, b"rendezvous"))
        self.base = int(ok(cu.cuMemHostGetDevicePointer(ctypes.addressof(words), 0)))

    def __call__(self, signal, awaited, value, stream=0):
        values = self.base + 8 * signal, value, self.base + 8 * awaited, value
        params = values, (ctypes.c_uint64,) * 4
        ok(cu.cuLaunchKernel(self.function, 1, 1, 1, 1, 1, 1, 0, stream, params, 0))
