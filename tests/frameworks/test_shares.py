"""Each client gets its share of the GPU's time, beside a neighbour that wants all of it."""

import pytest

from installed import NUMBA, OLD_TORCH, TORCH, TORCH_ASYNC

LOADS = {
    "numba": (NUMBA, "kernels"),
    "torch-training": (TORCH, "elementwise_training"),
    "torch-graphs": (TORCH, "graph_replays"),
    "torch-graphs-that-allocate": (TORCH_ASYNC, "graph_replays"),
    "torch-data-loader": (TORCH, "loader_training"),
    "torch-1.12-cudnn-cublas": (OLD_TORCH, "convolutional_training"),
}


@pytest.mark.parametrize(("client", "load"), LOADS.values(), ids=LOADS)
def test_a_client_gets_its_share(node, client, load):
    job = node.start(client)
    job.ask("repeat", load)
    node.wait_until_running(job)
    neighbour = node.start_neighbour()
    # The driver alone would give the same part both times, whatever the client's appetite.
    for percent in (20, 70):
        node.gpoolctl("set-share", "client", f"{percent}%")
        node.gpoolctl("set-share", "neighbour", f"{100 - percent}%")
        got = 100 * node.part_of_time(job, neighbour)
        print(f"a share of {percent}% got {got:.1f}%")
        assert got == pytest.approx(percent, abs=10)
