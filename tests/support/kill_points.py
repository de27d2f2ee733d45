"""Kill the kernel at random points of a run, and verify the state that it recovers.

For the long version: uv run python -m tests.support.kill_points 100
"""

import os
import random
import re
import signal
import sys
import tempfile
import time
from contextlib import closing
from itertools import count
from pathlib import Path

from tests.support.crashes import wait_for_crash
from tests.support.environment import build_environment
from tests.support.kernel import Kernel
from tests.support.waiting import wait_until
from wad_magic.testing import ScriptedServer, bash, python, say


def run_with_kills(root, kills, seed):
    """Kill and restart a kernel `kills` times, and return the number of tool calls that ran."""
    generator = random.Random(seed)
    working_directory = root / "kills"
    working_directory.mkdir()
    with ScriptedServer(default=_build_responder(generator)) as server:
        environment = build_environment(root / "home") | server.environment
        with closing(Kernel(working_directory, environment)) as kernel:
            kernel.run_checked("import numpy; data = alias = numpy.ones(2_000_000); made = {}")
            kernel.run_checked("%config Wad.compact_at_tokens = 8000\n%wad 2h task")
            for _ in range(kills):
                _kill_at_random_point(kernel, server, generator)
                _verify_recovery(kernel, server)
            kernel.run_checked("%wad off")
    executed_ids = _find_call_ids((working_directory / "calls.log").read_text())
    assert len(executed_ids) == len(set(executed_ids))
    assert server.refused == []
    return len(executed_ids)


def _build_responder(generator):
    """Return a scripted model whose tool calls record their ids in a file and in variables."""
    call_ids = count()

    def build_reply(request):
        if request.results and generator.random() < 0.4:
            return say("Done.").but(thinking="Hm.")
        bash_id = next(call_ids)
        python_id = next(call_ids)
        calls = bash(f"echo call-{bash_id}. | tee -a calls.log") + python(
            f"!echo call-{python_id}. | tee -a calls.log\n"
            f"made['{python_id}'] = data[{python_id} % 9] = {python_id}"
        )
        return calls.but(thinking="Hm.", delay=0.001)

    return build_reply


def _kill_at_random_point(kernel, server, generator):
    # Wait for a turn to finish, because three crashes without a finished turn pause the run.
    server.requests.clear()
    wait_until(lambda: any(map(_is_turn_start, list(server.requests)[1:])))
    time.sleep(generator.random() * 0.3)
    os.kill(kernel.pid, signal.SIGKILL)
    wait_for_crash(kernel)


def _verify_recovery(kernel, server):
    """Restart `kernel`, and assert that it has the results that `server` received before."""
    requests = list(server.requests)
    reported_results = "".join("".join(request.results) for request in requests)
    last_turn_index = max(i for i, request in enumerate(requests) if _is_turn_start(request))
    finished_results = "".join(
        request.results[1] for request in requests[:last_turn_index] if request.results
    )
    kernel.restart(now=True)
    kernel.wait_for_state("running")
    logged_ids = _find_call_ids(kernel.run_checked("%wad log 500"), prefix="│ ")
    assert set(_find_call_ids(reported_results)) <= set(logged_ids)
    assert kernel.evaluate_expression("data is alias")
    assert kernel.evaluate_expression("float(data[-1])") == 1
    assert set(_find_call_ids(finished_results)) <= kernel.evaluate_expression("made").keys()
    assert server.refused == []


def _is_turn_start(request):
    return request.text.startswith("Ok, keep working.")


def _find_call_ids(text, prefix=""):
    return re.findall(rf"{prefix}call-(\d+)\.", text)


def main():
    kill_count = int(sys.argv[1])
    with tempfile.TemporaryDirectory() as root:
        call_count = run_with_kills(Path(root), kill_count, seed=100)
    print(
        f"{kill_count} kills, {call_count} calls: nothing lost, none run twice, no request refused"
    )


if __name__ == "__main__":
    main()
