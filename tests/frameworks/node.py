"""A private simulated node, the jobs on it, and the simulated GPU's own record of them."""

import json
import os
import select
import subprocess
import sys
import time
from pathlib import Path

HERE = Path(__file__).resolve().parent
RELEASE = HERE.parents[1] / os.environ.get("CARGO_TARGET_DIR", "target") / "release"
MIB = 1 << 20
# Only a hang takes this long.
PATIENCE_S = 180
# As in the scenarios' harness.
SETTLE_S = 1.5
SPAN_S = 2


def wait_for(what, condition):
    deadline = time.monotonic() + PATIENCE_S
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.05)


class Conversation:
    """A child that answers in lines of JSON, and exits when its input ends."""

    def __init__(self, command, env=None):
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(command, env=env, stdin=pipe, stdout=pipe, text=True)
        self.pid = self.process.pid

    def read(self):
        assert select.select([self.process.stdout], [], [], PATIENCE_S)[0], "no answer came"
        line = self.process.stdout.readline()
        assert line, f"it ended with status {self.process.wait()}"
        return json.loads(line)

    def ask(self, *request):
        """Calls a function of a script in `clients`."""
        print(json.dumps(request), file=self.process.stdin, flush=True)
        return self.read()

    def finish(self):
        self.process.stdin.close()
        try:
            return self.process.wait(PATIENCE_S)
        finally:
            self.process.kill()


class Node:
    def __init__(self):
        hold = (
            "import json, os, sys; print(json.dumps({**os.environ}), flush=True); sys.stdin.read()"
        )
        command = [RELEASE / "gpoolctl", "sandbox", "--", sys.executable, "-c", hold]
        self.sandbox = Conversation(command)
        self.env = self.sandbox.read()
        self.jobs = []
        self.neighbours = []

    def gpoolctl(self, *args):
        command = ["gpoolctl", *args]
        return subprocess.check_output(command, env=self.env, text=True, timeout=PATIENCE_S)

    def start(self, client, *options):
        """Starts a client as the job named `client`."""
        command = ["gpoolctl", "run", "--name", "client", *options, "--", *client.command()]
        self.jobs.append(Conversation(command, self.env | client.env))
        return self.jobs[-1]

    def start_neighbour(self, *burn_options):
        """Starts a job named `neighbour` that always wants the GPU."""
        command = ["gpoolctl", "run", "--name", "neighbour", "--", "gpoolctl", "burn"]
        neighbour = subprocess.Popen([*command, *burn_options], env=self.env)
        self.neighbours.append(neighbour)
        self.wait_until_running(neighbour)
        return neighbour

    def record(self):
        """By pid."""
        (gpu,) = json.loads(self.gpoolctl("record", "--json"))["gpus"]
        return {process["pid"]: process for process in gpu["processes"]}

    def wait_until_running(self, process):
        wait_for("its first kernel", lambda: self.record().get(process.pid, {}).get("kernels"))

    def part_of_time(self, job, neighbour):
        """Lets the two settle, and gives the job's part of what they run in one span."""
        time.sleep(SETTLE_S)
        before = self.record()
        time.sleep(SPAN_S)
        after = self.record()
        own, other = (after[it.pid]["run_ns"] - before[it.pid]["run_ns"] for it in (job, neighbour))
        return own / (own + other)

    def close(self):
        """Every client must end well, and nobody may have misused the driver."""
        try:
            statuses = [job.finish() for job in self.jobs]
            faults = sum(process["faults"] for process in self.record().values())
        finally:
            for neighbour in self.neighbours:
                neighbour.kill()
                neighbour.wait()
            self.sandbox.finish()
        assert not any(statuses), f"the clients ended with {statuses}"
        assert faults == 0, f"the driver counted {faults} faults"
