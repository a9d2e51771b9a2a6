"""Holds memory with no shim, and greets gpoold in the version that each line of input gives."""

import os
import socket
import sys

from common import MIB, cu, ok, start

start()
ok(cu.cuMemAlloc(3000 * MIB))
for line in sys.stdin:
    version, uuid = line.split()
    hello = bytes([0x08, int(version), 0x12, len(uuid)]) + uuid.encode()
    with socket.socket(socket.AF_UNIX) as daemon:
        daemon.connect(os.environ["GPOOL_SOCKET"])
        daemon.sendall(b"gpool\0" + len(hello).to_bytes(2, "little") + hello)
        print(daemon.recv(4096), flush=True)
