"""Ranks that compute and then meet, as in data-parallel training. It prints the steps done."""

import argparse
import ctypes
import itertools
import os
import signal
import time

from common import Burn, Rendezvous, cu, new_stream, ok, register, shared_words, start

PR_SET_PDEATHSIG = 1


def arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("devices", type=int, nargs="+", help="each rank's CUDA device")
    parser.add_argument("--one-process", action="store_true", help="one thread drives all ranks")
    parser.add_argument("--kernels", type=int, default=20, help="burn kernels in a step")
    parser.add_argument("--kernel", type=int, default=500, help="microseconds in each")
    parser.add_argument("--every", type=int, default=10, help="steps between lines of output")
    return parser.parse_args()


class Rank:
    def __init__(self, number):
        self.number, self.context = number, start(args.devices[number])
        if number == own[0]:
            register(words)
        self.burn, self.rendezvous, self.stream = Burn(), Rendezvous(words), new_stream()

    def launch(self, step):
        ok(cu.cuCtxSetCurrent(self.context))
        for _ in range(args.kernels):
            self.burn(args.kernel, self.stream)
        self.rendezvous(self.number, (self.number + 1) % len(args.devices), step, self.stream)

    def wait(self):
        ok(cu.cuCtxSetCurrent(self.context))
        ok(cu.cuStreamSynchronize(self.stream))


def fork_ranks():
    """This process's rank. CUDA does not survive a fork, so this comes before its first call."""
    for number in range(1, len(args.devices)):
        if os.fork() == 0:
            # A rank that outlived its peer would spin for ever.
            ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
            return number
    return 0


if __name__ == "__main__":
    args, words = arguments(), shared_words()
    own = range(len(args.devices)) if args.one_process else [fork_ranks()]
    ranks = [Rank(number) for number in own]
    since = time.monotonic()
    for step in itertools.count(1):
        for rank in ranks:
            rank.launch(step)
        for rank in ranks:
            rank.wait()
        if 0 in own and step % args.every == 0:
            before, since = since, time.monotonic()
            print(f"{step} steps, {args.every / (since - before):.1f} a second", flush=True)
