"""Allocates when it is told to. Each line of input gets one line of output."""

import subprocess
import sys

from common import MIB, cu, ok, start


def ask(child, line):
    print(line, file=child.stdin, flush=True)
    return child.stdout.readline().strip()


def main():
    start()
    held, child = [], None
    for line in sys.stdin:
        match line.split():
            case ["info"]:
                answer = "{} {}".format(*ok(cu.cuMemGetInfo()))
            case ["allocate", mebibytes]:
                status, pointer = cu.cuMemAlloc(int(mebibytes) * MIB)
                if not status:
                    held.append(pointer)
                answer = status.name
            case ["free"]:
                answer = cu.cuMemFree(held.pop())[0].name
            case ["spawn"]:
                command = [sys.executable, __file__]
                pipe = subprocess.PIPE
                child = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True)
                answer = ask(child, "allocate 2")
            case ["child", *words]:
                answer = ask(child, " ".join(words))
            case ["kill"]:
                child.kill()
                child.wait()
                answer = "CUDA_SUCCESS"
        print(answer, flush=True)


if __name__ == "__main__":
    main()
