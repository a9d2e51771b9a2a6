"""A PyTorch program, for both the current release and 1.12.1."""

import itertools
import warnings

import torch
from serve import nvml_memory, serve
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

# Current PyTorch has no code for the simulated GPU's compute capability, and that GPU runs none.
warnings.filterwarnings("ignore", module="torch.cuda")
held = []


def descend(parameters, loss):
    """Returns one step of training."""
    optimiser = torch.optim.SGD(parameters, lr=0.1, momentum=0.9)

    def step(*batch):
        optimiser.zero_grad()
        loss(*batch).backward()
        optimiser.step()

    return step


def elementwise_training():
    """It multiplies no matrices, because current cuBLAS runs only on NVIDIA's driver."""
    weights = torch.randn(1 << 25, device="cuda", requires_grad=True)
    return descend([weights], lambda scale=2: (weights * scale).tanh().square().mean())


def graph_replays():
    values, graph = torch.ones(1 << 25, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        values.copy_((values * 2).sin() + 1)
    held.append(values)
    return graph.replay


def loader(rows, batch_size):
    # The workers are forked from a process that already has a context, and the shim's threads.
    torch.zeros(1, device="cuda")
    return DataLoader(TensorDataset(rows), batch_size, num_workers=2, pin_memory=True)


def loader_training():
    train, batches = elementwise_training(), iter(loader(torch.rand(1 << 20), 8))
    return lambda: train(next(batches)[0].cuda(non_blocking=True).mean())


def load(count):
    batches = [batch.cuda(non_blocking=True) for (batch,) in loader(torch.arange(count), 8)]
    return list(itertools.chain.from_iterable(batch.tolist() for batch in batches))


def convolutional_training():
    model = nn.Sequential(
        nn.Conv2d(3, 32, 3, padding=1),
        nn.BatchNorm2d(32),
        nn.ReLU(),
        nn.MaxPool2d(4),
        nn.Flatten(),
        nn.Linear(32 * 16 * 16, 10),
    ).cuda()
    images = torch.randn(512, 3, 64, 64, device="cuda")
    labels = torch.zeros(512, dtype=torch.long, device="cuda")
    return descend(model.parameters(), lambda: nn.functional.cross_entropy(model(images), labels))


def train_once():
    """Returns the operators that a step used."""
    step = convolutional_training()
    with torch.autograd.profiler_legacy.profile() as profile:
        step()
    return sorted({event.name for event in profile.function_events})


def fill(piece_bytes):
    try:
        while True:
            held.append(torch.empty(piece_bytes, dtype=torch.uint8, device="cuda"))
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
    return len(held)


def replay_with_scratch(scratch_bytes):
    """Returns whether a graph could run that needs this much memory while it does."""
    graph = torch.cuda.CUDAGraph()
    try:
        with torch.cuda.graph(graph):
            torch.ones(scratch_bytes, dtype=torch.uint8, device="cuda")
        graph.replay()
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        return False
    torch.cuda.synchronize()
    return True


def is_out_of_memory(error):
    return type(error).__name__ == "OutOfMemoryError" or "out of memory" in str(error)


def release():
    held.clear()
    torch.cuda.empty_cache()


def round_trip(values):
    return torch.tensor(values).cuda().tolist()


def memory():
    free, total = torch.cuda.mem_get_info()
    return {"cuda": {"free": free, "total": total}, "nvml": nvml_memory()}


def total_memory():
    return torch.cuda.get_device_properties(0).total_memory


def allocator():
    if torch.cuda.get_allocator_backend() != "native":
        return torch.cuda.get_allocator_backend()
    return "expandable" if torch.cuda.memory_snapshot()[0]["is_expandable"] else "caching"


serve(globals())
