"""Asks a driver's resolvers for each name on standard input, at every version and with every flag.

Prints each query with the export that its answer is, and whether that is now in libgpool.
"""

import ctypes
import itertools
import subprocess
import sys
from pathlib import Path

VERSIONS = [2000, 3000, 3020, *range(4000, 10000, 500)] + [
    major + minor for major in range(10000, 14000, 1000) for minor in range(0, 100, 10)
]

path = sys.argv[1]
driver = ctypes.CDLL(path)
listing = subprocess.check_output(["nm", "-D", "--defined-only", "-j", path], text=True)
exports = {ctypes.cast(driver[name], ctypes.c_void_p).value: name for name in listing.split()}
newest = ctypes.c_int()
driver.cuDriverGetVersion(ctypes.byref(newest))

shim = [
    range(*(int(end, 16) for end in line.split()[0].split("-")))
    for line in Path("/proc/self/maps").read_text().splitlines()
    if line.endswith("libgpool.so")
]
resolvers = ["cuGetProcAddress", "cuGetProcAddress_v2"]
for query in itertools.product(resolvers, sys.stdin.read().split(), VERSIONS, [0, 1, 2]):
    resolver, name, version, flags = query
    if version <= newest.value:
        found, why = ctypes.c_void_p(), ctypes.c_int()
        arguments = name.encode(), ctypes.byref(found), version, ctypes.c_uint64(flags)
        status = getattr(driver, resolver)(*arguments, ctypes.byref(why))
        answer = exports.get(found.value, "private" if found.value else "null")
        hooked = any((found.value or 0) in mapping for mapping in shim)
        print(*query, status, why.value, answer, hooked)
