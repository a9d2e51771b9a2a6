"""NVIDIA's current runtime makes its look-ups, and then stops: the driver is not NVIDIA's."""

import pytest

from installed import Client
from node import Conversation

SHIM = "libgpool.so"
ROUTES = {
    "cuGetProcAddress_v2",
    "cuLaunchKernel",
    "cuLaunchKernel_ptsz",
    "cuLaunchKernelEx",
    "cuLaunchCooperativeKernel",
    "cuGraphLaunch",
    "cuGraphLaunch_ptsz",
    "cuMemAlloc_v2",
    "cuMemAllocAsync_ptsz",
    "cuMemGetInfo_v2",
    "cuMemcpyDtoD_v2_ptds",
    "cuMemsetD8Async",
}


@pytest.mark.parametrize(("environment", "version"), [("numba", 12), ("torch", 13)])
def test_its_lookups_reach_the_hooks_and_it_stops_as_without_the_shim(node, environment, version):
    client = Client(environment, "runtime_lookups.py")
    (runtime,) = client.folder().glob(f"lib/*/site-packages/nvidia/*/lib/libcudart.so.{version}")
    bare = Conversation(client.command(), node.env)
    node.jobs.append(bare)
    job = node.start(client)
    error = bare.ask("start", str(runtime))
    assert job.ask("start", str(runtime)) == error != 0

    # A hook has no symbol, so the run without the shim tells which variable holds which function.
    kept = job.ask("kept", str(runtime))
    found = [
        (place["symbol"], kept[at])
        for at, place in bare.ask("kept", str(runtime)).items()
        if place["file"].startswith("libcuda.so") and place["symbol"]
    ]
    hooked = {symbol for symbol, place in found if place["file"] == SHIM}
    print(f"error {error}; {len(hooked)} of the {len(dict(found))} functions found are hooks")
    assert hooked >= ROUTES
    # Each is the hook of that very version and stream variant.
    by_dlsym = job.ask("by_dlsym", list(dict(found)))
    assert [symbol for symbol, place in found if place["address"] != by_dlsym[symbol]] == []
