"""Jobs with a kernel that will not end by itself. Each prints the steps that it has done."""

import itertools
import sys

from common import Burn, Rendezvous, cu, new_stream, ok, register, shared_words, start

STARTED, RELEASED = 0, 1


def spin(step, stream):
    rendezvous(STARTED, RELEASED, step, stream)
    while words[STARTED] < step:
        cu.cuStreamQuery(stream)


def for_host(launches_in, launches=300):
    """The host releases the kernel only after 300 ms or more of launches, which no window holds."""
    for step in itertools.count(1):
        # These teach gpool how long a launch takes, and use up any credit.
        for _ in range(100):
            burn(1000, launches_in)
        spin(step, spinning)
        for _ in range(launches):
            burn(1000, launches_in)
        words[RELEASED] = step
        ok(cu.cuCtxSynchronize())
        print(step, flush=True)


def same_stream():
    for_host(spinning)


def deep_queue():
    """The driver's queue holds these, but not an event after each as well."""
    for_host(spinning, 850)


def other_stream():
    for_host(new_stream())


def persistent():
    spin(1, spinning)
    stream = new_stream()
    for step in itertools.count(1):
        for _ in range(10):
            burn(500, stream)
        ok(cu.cuStreamSynchronize(stream))
        print(step, flush=True)


if __name__ == "__main__":
    start()
    words = shared_words()
    register(words)
    burn, rendezvous, spinning = Burn(), Rendezvous(words), new_stream()
    globals()[sys.argv[1]]()
