"""One thread feeds the default streams of two GPUs in turn, with 1 ms and 3 ms a step."""

from common import Burn, cu, ok, start

second, burn_second = start(1), Burn()
first, burn_first = start(0), Burn()
while True:
    ok(cu.cuCtxSetCurrent(second))
    burn_second(500)
    ok(cu.cuCtxSetCurrent(first))
    burn_first(500)
    ok(cu.cuCtxPushCurrent(second))
    for _ in range(5):
        burn_second(500)
    ok(cu.cuCtxPopCurrent())
    burn_first(500)
