"""Prints the card as CUDA and NVML show it, before and after this process uses it."""

import json
import os

import pynvml
from common import MIB, cu, ok, start


def nvml_view():
    first = pynvml.nvmlDeviceGetMemoryInfo(card)
    second = pynvml.nvmlDeviceGetMemoryInfo(card, version=pynvml.nvmlMemory_v2)
    pids = [process.pid for process in pynvml.nvmlDeviceGetComputeRunningProcesses(card)]
    return {
        "v1": [first.total, first.free, first.used],
        "v2": [second.total, second.free, second.used + second.reserved],
        "own": pids.count(os.getpid()),
        "others": len(pids) - pids.count(os.getpid()),
    }


pynvml.nvmlInit()
card = pynvml.nvmlDeviceGetHandleByIndex(0)
ok(cu.cuInit(0))
views = {"before": nvml_view(), "device": ok(cu.cuDeviceTotalMem(0))}
start()
ok(cu.cuMemAlloc(500 * MIB))
print(json.dumps({**views, "after": nvml_view(), "cuda": ok(cu.cuMemGetInfo())}))
