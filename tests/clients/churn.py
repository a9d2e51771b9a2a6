"""Launches, allocates and frees for ever, in as many processes as it is told.

Any error but a refused allocation ends it.
"""

import os
import random
import sys
import time

from common import MIB, OUT_OF_MEMORY, Burn, cu, ok, shared_words, start


def main():
    seed, processes = map(int, sys.argv[1:])
    started = shared_words()
    number = next((n for n in range(1, processes) if os.fork() == 0), 0)
    chance, held = random.Random(seed + number), []
    start()
    # The limit must not be filled before every process has its context.
    started[number] = 1
    while not all(started[:processes]):
        time.sleep(0.01)
    burn = Burn()
    while True:
        for _ in range(chance.randint(1, 8)):
            burn(chance.choice([200, 1000, 5000]))
        ok(cu.cuCtxSynchronize())
        status, pointer = cu.cuMemAlloc(chance.randint(1, 150) * 2 * MIB)
        if status == OUT_OF_MEMORY:
            while held and chance.random() < 0.7:
                ok(cu.cuMemFree(held.pop()))
        else:
            held.append(ok((status, pointer)))


if __name__ == "__main__":
    main()
