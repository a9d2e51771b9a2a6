"""Small workloads for the hardware kit.

`frameworks.py result NAME` prints a result, which must be the same with and without gpool.
`frameworks.py rate NAME` prints how many times a second one of NVIDIA's libraries can be called.
The exit status is 77 where this machine lacks what the workload needs.
"""

from __future__ import annotations

import sys
import time
from collections.abc import Callable

SKIPPED = 77


def pytorch() -> object:
    import torch

    torch.manual_seed(0)
    torch.backends.cudnn.deterministic = True
    layers = [torch.nn.Conv2d(3, 8, 3), torch.nn.ReLU(), torch.nn.Flatten()]
    model = torch.nn.Sequential(*layers, torch.nn.Linear(8 * 30 * 30, 1)).cuda()
    inputs = torch.rand(64, 3, 32, 32).cuda()
    optimiser = torch.optim.SGD(model.parameters(), lr=1e-4)
    for _ in range(200):
        optimiser.zero_grad()
        loss = (model(inputs) - 1).square().mean()
        loss.backward()
        optimiser.step()

    graph, counter = torch.cuda.CUDAGraph(), torch.zeros(1024, device="cuda")
    with torch.cuda.graph(graph):
        counter.add_(1)
    for _ in range(100):
        graph.replay()
    return f"{loss.item():.4e}", counter.sum().item()


def jax() -> object:
    import jax

    if jax.default_backend() != "gpu":
        raise ImportError("this JAX has no GPU backend")
    matrix = (jax.numpy.arange(512 * 512) % 7).reshape(512, 512).astype("float32")
    step = jax.jit(lambda x: (x @ matrix) % 7)
    product = matrix
    for _ in range(200):
        product = step(product)
    return float(product.sum())


def cupy() -> object:
    import cupy

    matrix = (cupy.arange(512 * 512) % 7).reshape(512, 512).astype("float64")
    product = matrix
    for _ in range(200):
        product = (product @ matrix) % 7
    return float(product.sum())


def triton() -> object:
    # Triton looks up the names in a kernel among its module's globals.
    global tl
    import torch
    import triton
    import triton.language as tl

    @triton.jit
    def add_one(values):  # type: ignore[no-untyped-def]  # Triton reads annotations as its own.
        at = values + tl.program_id(0) * 128 + tl.arange(0, 128)
        tl.store(at, tl.load(at) + 1)

    values = torch.arange(4096, device="cuda")
    for _ in range(200):
        add_one[(32,)](values)
    return values.sum().item()


def cublas() -> Callable[[], object]:
    import torch

    matrix = torch.ones(4096, 4096, device="cuda")
    product = torch.empty_like(matrix)
    return lambda: torch.mm(matrix, matrix, out=product)


def cudnn() -> Callable[[], object]:
    import torch

    inputs = torch.ones(64, 128, 64, 64, device="cuda")
    weights = torch.ones(128, 128, 5, 5, device="cuda")
    return lambda: torch.nn.functional.conv2d(inputs, weights)


def nccl() -> Callable[[], object]:
    import torch
    import torch.cuda.nccl

    if torch.cuda.device_count() < 2:
        raise ImportError("a collective needs two GPUs")
    tensors = [torch.zeros(1 << 26, device=f"cuda:{index}") for index in range(2)]
    return lambda: torch.cuda.nccl.all_reduce(tensors)


def rate(step: Callable[[], object]) -> float:
    import torch

    def calls_in(seconds: float) -> float:
        calls, start = 0, time.monotonic()
        while time.monotonic() < start + seconds:
            for _ in range(10):
                step()
            torch.cuda.synchronize()
            calls += 10
        return calls / (time.monotonic() - start)

    calls_in(1)
    return calls_in(3)


if __name__ == "__main__":
    try:
        made = globals()[sys.argv[2]]()
    except ImportError as error:
        print(error)
        sys.exit(SKIPPED)
    print(rate(made) if sys.argv[1] == "rate" else made)
