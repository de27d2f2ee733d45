"""Seeded random mixes of replies, failures and commands.

The `server` fixture validates the history in every request.
"""

import contextlib
import random
import time
from itertools import count

import pytest
from IPython.core.error import UsageError

import wad_magic
from tests.support.request_failures import PERSISTENT_FAILURES, TRANSIENT_FAILURES, TWO_CALLS
from tests.support.waiting import wait_until
from wad_magic.testing import Reply, bash, call, error, python, say
from wad_magic.ui.wait import RunFailed

FAILURES = [
    *TRANSIENT_FAILURES,
    *PERSISTENT_FAILURES,
    error(413),
    error(400, "messages.3: bad"),
    error(429, retry_after=40),
]
COMMANDS = [
    "pause",
    "resume",
    "resume",
    "say Hello",
    "rule add A",
    "rule add B",
    "rule del 1",
    "guide add G",
    "compact",
    "extend 10m",
    "new",
    "undo 0",
    "status",
    "log",
]
STOP_REASONS = [None] * 12 + ["max_tokens", "pause_turn", "refusal"]
ALLOWED_PAUSE_REASONS = ("You paused", "unloaded", "three compactions", "first request was refused")
CALL_LOG = "../calls.log"  # Outside the working directory, so that undo does not revert it.


def create_random_model(seed, clock, failure_rate):
    """Return a script step that fails at `failure_rate` and otherwise sends a random reply."""
    rng = random.Random(seed)
    call_ids = count()

    def create_logged_call():
        return bash(f"echo {next(call_ids)} >> {CALL_LOG}; seq {rng.randrange(900)}")

    def create_response(_):
        is_first_request = next(call_ids) == 0
        if not is_first_request and rng.random() < failure_rate:
            return rng.choice(FAILURES)
        clock.time += rng.uniform(5, 60)
        stop_reason = rng.choice(STOP_REASONS)
        replies = [
            create_logged_call(),
            create_logged_call(),
            create_logged_call() + create_logged_call(),
            say("Done."),
            Reply(),
            call("work_mode_status"),
            python("1 / 0"),
        ]
        reply = rng.choice(replies)
        return reply.but(stop_reason=stop_reason, thinking=rng.choice([None, "", "Hm."]))

    return create_response


def assert_no_call_ran_twice(working_directory):
    call_ids = (working_directory / CALL_LOG).read_text().split()
    assert call_ids
    assert len(call_ids) == len(set(call_ids))


@pytest.mark.slow
def test_eight_hour_run_completes_with_a_fifth_of_requests_failing(wad, server, working_directory):
    server.default = create_random_model(seed=8, clock=wad.clock, failure_rate=0.2)
    wad.settings.compact_at_tokens = 20_000
    wad.settings.checkpoints = False
    executed_calls = []
    wad.shell.user_ns["ran"] = executed_calls
    server.script.append(TWO_CALLS)  # Only this copy is complete. Those in FAILURES are truncated.
    status = wad.run_to_completion("8h task")
    assert status.reason.startswith("Reached its deadline")
    assert status.worked_seconds >= 8 * 3600
    assert len(server.requests) > 600
    assert executed_calls == ["whole", "half"]
    assert_no_call_ran_twice(working_directory)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(10))
def test_random_command_interleaving_keeps_the_history_valid(wad, server, working_directory, seed):
    rng = random.Random(seed)
    server.script.append(bash(f"echo first >> {CALL_LOG}"))
    server.default = create_random_model(seed, wad.clock, failure_rate=0.3)
    server.summary = server.default
    wad.settings.compact_at_tokens = 5000
    wad("guide add Anything")
    wad("3d --budget none task")
    wait_until((working_directory / CALL_LOG).exists)
    for _ in range(40):
        time.sleep(rng.random() * 0.03)  # Vary the point at which the command interrupts the run.
        if rng.random() < 0.1:
            wad.reload_extension()
        with contextlib.suppress(UsageError):
            wad(rng.choice(COMMANDS))
        status = wad_magic.status()
        if status.state != "running":
            assert any(reason in status.reason for reason in ALLOWED_PAUSE_REASONS), status
    wad("2m")
    with contextlib.suppress(RunFailed):
        wad("wait")
    assert "internal error" not in wad_magic.status().reason
    assert_no_call_ran_twice(working_directory)
