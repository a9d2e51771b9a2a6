"""The clients that `run` has installed."""

import os
from dataclasses import dataclass, field, replace
from pathlib import Path

import pytest

from node import HERE, RELEASE


@dataclass(frozen=True)
class Client:
    environment: str
    script: str
    env: dict = field(default_factory=dict)

    def folder(self):
        tools = Path(os.environ["GPOOL_FRAMEWORKS"])
        skipped = tools / f"{self.environment}.skipped"
        if skipped.exists():
            pytest.skip(skipped.read_text().strip())
        return tools / self.environment

    def command(self):
        return [self.folder() / "bin/python", HERE / "clients" / self.script]


def with_allocator(setting):
    return replace(TORCH, env=TORCH.env | {"PYTORCH_CUDA_ALLOC_CONF": setting})


NUMBA = Client("numba", "numba_job.py")
OLD_TORCH = Client("old-torch", "torch_job.py")
# PyTorch's RPATH beats the library path, so the thin runtime has to be preloaded.
TORCH = Client("torch", "torch_job.py", {"LD_PRELOAD": str(RELEASE / "libsimgpu_cudart.so")})
TORCH_EXPANDABLE = with_allocator("expandable_segments:True")
TORCH_ASYNC = with_allocator("backend:cudaMallocAsync")
