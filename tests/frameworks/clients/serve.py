"""What the clients have in common. None of them knows about gpool."""

import json
import select
import sys

import pynvml


def serve(functions):
    """Answers each line `[function, arguments…]` with the function's result.

    `["repeat", function]` calls what that function returns, again and again until the next line.
    """
    for line in sys.stdin:
        name, *arguments = json.loads(line)
        if name != "repeat":
            print(json.dumps(functions[name](*arguments)), flush=True)
            continue
        step = functions[arguments[0]]()
        step()
        print("null", flush=True)
        while not select.select([sys.stdin], [], [], 0)[0]:
            step()


def nvml_memory():
    pynvml.nvmlInit()
    memory = pynvml.nvmlDeviceGetMemoryInfo(pynvml.nvmlDeviceGetHandleByIndex(0))
    return {"free": memory.free, "total": memory.total}
