"""How soon a run stops, and how soon it is back after a crash."""

import os
import signal
import statistics
import time
from contextlib import closing

from benchmarks.support import create_scratch_directory, measure_seconds, start_kernel
from tests.support.jupyter_server import JupyterServer
from tests.support.waiting import wait_until
from wad_magic.testing import ScriptedServer, bash, error, python, say

BUSY_REPLIES = {
    "a stream": say("word").but(breakage="pings"),
    "a back-off": error(429, retry_after=600),
    "a shell command": bash("trap '' TERM; sleep 600"),
    "the agent's Python": python("while True: pass"),
}


def measure_stop_latency():
    with ScriptedServer() as server, start_kernel(server.environment) as kernel:
        for name, reply in BUSY_REPLIES.items():
            server.default = reply
            times = {}
            for command in ("pause", "off"):
                kernel.run_checked("%wad 4 work")
                time.sleep(1)
                times[command] = measure_seconds(kernel.run_checked, f"%wad {command}")
            print(
                f"{name:20}",
                *(
                    f"{command} {1000 * elapsed_seconds:4.0f} ms"
                    for command, elapsed_seconds in times.items()
                ),
            )


def measure_recovery_time():
    times = []
    for _ in range(3):
        with (
            ScriptedServer(default=bash("sleep 600")) as server,
            create_scratch_directory(server.environment) as directory_and_environment,
            closing(JupyterServer(*directory_and_environment, is_cold=True)) as jupyter_server,
        ):
            output = jupyter_server.run_code(
                jupyter_server.open_notebook("book.ipynb"),
                "%wad 1 work\nimport os; print(os.getpid())",
            )
            time.sleep(1)
            os.kill(int(output.split()[-1]), signal.SIGKILL)
            times.append(measure_seconds(wait_until, lambda: len(server.requests) > 1))
            time.sleep(2)  # Let the recovery finish before the server is shut down.
    print(f"From kill -9 to the next request: {statistics.median(times):.1f} s")
