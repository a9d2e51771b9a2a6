"""Each client is held to its memory limit, sees a card of that size, and survives running out."""

import pytest

from installed import NUMBA, OLD_TORCH, TORCH, TORCH_ASYNC, TORCH_EXPANDABLE
from node import MIB

LIMIT = 2048 * MIB
PIECE = 64 * MIB


def start(node, client):
    return node.start(client, "--memory", f"{LIMIT // MIB}M")


def check_filling(node, job):
    pieces = job.ask("fill", PIECE)
    full = node.record()[job.pid]["memory_bytes"]
    print(f"{pieces} pieces fit, and it holds {full // MIB} of {LIMIT // MIB} MiB")
    assert LIMIT - 2 * PIECE < full <= LIMIT

    job.ask("release")
    assert node.record()[job.pid]["memory_bytes"] <= full - (pieces - 1) * PIECE
    assert job.ask("fill", PIECE) == pieces
    job.ask("release")
    assert job.ask("round_trip", [1, 2, 3]) == [1, 2, 3]
    assert node.record()[job.pid]["peak_memory_bytes"] <= LIMIT


def check_view(node, job):
    # A view of the whole card would show what this neighbour holds.
    node.start_neighbour("--allocate", "4G")
    view, held = job.ask("memory"), node.record()[job.pid]["memory_bytes"]
    assert view["cuda"] == view["nvml"]
    assert view["cuda"]["total"] == LIMIT
    assert view["cuda"]["free"] == pytest.approx(LIMIT - held, abs=8 * MIB)


def test_numba(node):
    job = start(node, NUMBA)
    check_filling(node, job)
    check_view(node, job)


ALLOCATORS = {"caching": TORCH, "expandable": TORCH_EXPANDABLE, "cudaMallocAsync": TORCH_ASYNC}


@pytest.mark.parametrize("allocator", ALLOCATORS)
def test_torch(node, allocator):
    job = start(node, ALLOCATORS[allocator])
    assert job.ask("total_memory") == LIMIT
    check_filling(node, job)
    assert job.ask("allocator") == allocator
    check_view(node, job)


def test_old_torch_with_the_code_of_cudnn_and_cublas_loaded(node):
    job = start(node, OLD_TORCH)
    assert job.ask("total_memory") == LIMIT
    assert {"aten::cudnn_convolution", "aten::addmm"} <= set(job.ask("train_once"))
    job.ask("release")
    check_filling(node, job)
    check_view(node, job)


@pytest.mark.parametrize("allocator", ["caching", "cudaMallocAsync"])
def test_a_graphs_memory_counts(node, allocator):
    job = start(node, ALLOCATORS[allocator])
    assert job.ask("replay_with_scratch", LIMIT // 2)
    assert not job.ask("replay_with_scratch", LIMIT)
    assert job.ask("round_trip", [1, 2, 3]) == [1, 2, 3]
    assert LIMIT // 2 < node.record()[job.pid]["peak_memory_bytes"] <= LIMIT


def test_data_loader_workers_deliver_and_take_nothing(node):
    job = start(node, TORCH)
    assert job.ask("load", 100) == list(range(100))
    assert list(node.record()) == [job.pid]
    check_filling(node, job)
