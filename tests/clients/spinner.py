"""Queues two kernels that wait for the host, and answers each line with how far they have got."""

import sys

from common import Rendezvous, cu, register, shared_words, start

start()
words = shared_words()
register(words)
rendezvous = Rendezvous(words)
rendezvous(signal=0, awaited=2, value=1)
rendezvous(signal=1, awaited=2, value=2)

for line in sys.stdin:
    if line.startswith("release"):
        words[2] += 1
    print(words[0], words[1], cu.cuStreamQuery(0)[0].name, flush=True)
