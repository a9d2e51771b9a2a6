"""What the clients share. They use NVIDIA's cuda-bindings, and know nothing of gpool."""

import ctypes
from pathlib import Path

from cuda.bindings import driver as cu

MIB = 1 << 20
OUT_OF_MEMORY = cu.CUresult.CUDA_ERROR_OUT_OF_MEMORY
BURN_PTX = Path(__file__).parents[2] / "load/src/burn.ptx"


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
