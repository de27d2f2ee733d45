"""The automatic cache lifetime against both fixed ones, on a fake clock."""

import contextlib
import os
import random
from unittest import mock

from benchmarks.support import WorkloadServer, create_scratch_directory
from tests.support.shell import FakeClock, InProcessShell
from wad_magic.testing import python, say


def measure_dollars(ttl, long_calls):
    clock = FakeClock()

    def build_step(step_number):
        minutes = 10 if step_number in long_calls else 0.2
        return say("x" * 1950) + python(
            f"clock.time += {60 * minutes}; print({step_number}, 'y' * 4000)"
        )

    with (
        WorkloadServer(build_step, 1000, is_billed=True, now=clock.get_time) as server,
        create_scratch_directory(server.environment) as (working_directory, environment),
        mock.patch.dict(os.environ, environment, clear=True),
        contextlib.chdir(working_directory),
    ):
        wad = InProcessShell(clock)
        wad.shell.user_ns["clock"] = clock
        wad.settings.cache_ttl = ttl
        wad.settings.checkpoints = False  # They take most of the time, and cost no tokens.
        wad.extension.console.open_view = lambda: None  # It would print every step.
        wad.run_to_completion("say work")
        wad.extension.close()
    return server.dollars


def compare_cache_lifetimes():
    for count in (0, 3, 8, 20, 100):
        long_calls = set(random.Random(count).sample(range(1000), count))
        auto, five_minutes, one_hour = (
            measure_dollars(ttl, long_calls) for ttl in ("auto", "5m", "1h")
        )
        print(
            f"{count:3} ten-minute calls: auto ${auto:.2f}, 5m ${five_minutes:.2f}, "
            f"1h ${one_hour:.2f} "
            f"({auto / min(five_minutes, one_hour):.2f} of the better)",
            flush=True,
        )
