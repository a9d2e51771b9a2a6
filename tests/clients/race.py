"""Several processes, each with several threads, all allocate at once until they are refused."""

import multiprocessing
from concurrent.futures import ThreadPoolExecutor

from common import MIB, cu, start

PROCESSES = 3


def grab(_):
    start()
    pieces = 0
    while not cu.cuMemAlloc(2 * MIB)[0]:
        pieces += 1
    return pieces


def compete(barrier, total):
    start()
    barrier.wait()
    with ThreadPoolExecutor(4) as threads:
        pieces = sum(threads.map(grab, range(4)))
    with total.get_lock():
        total.value += 2 * pieces
    barrier.wait()


if __name__ == "__main__":
    forks = multiprocessing.get_context("fork")
    shared = forks.Barrier(PROCESSES), forks.Value("q")
    processes = [forks.Process(target=compete, args=shared) for _ in range(PROCESSES)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    print(shared[1].value)
