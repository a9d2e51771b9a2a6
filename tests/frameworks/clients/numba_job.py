"""A Numba program, which compiles its kernel as it runs."""

import numpy as np
from numba import cuda
from numba.cuda.cudadrv.driver import CudaAPIError
from serve import nvml_memory, serve

OUT_OF_MEMORY = 2
held = []


@cuda.jit
def increment(values):
    index = cuda.grid(1)
    if index < values.size:
        values[index] += 1


def kernels():
    values = cuda.device_array(1 << 24, np.float32)

    def step():
        for _ in range(50):
            increment[values.size // 256, 256](values)
        cuda.synchronize()

    return step


def fill(piece_bytes):
    try:
        while True:
            held.append(cuda.device_array(piece_bytes, np.uint8))
    except CudaAPIError as error:
        if error.code != OUT_OF_MEMORY:
            raise
    return len(held)


def release():
    held.clear()
    cuda.current_context().memory_manager.deallocations.clear()


def round_trip(values):
    return cuda.to_device(np.array(values)).copy_to_host().tolist()


def memory():
    free, total = cuda.current_context().get_memory_info()
    return {"cuda": {"free": free, "total": total}, "nvml": nvml_memory()}


serve(globals())
