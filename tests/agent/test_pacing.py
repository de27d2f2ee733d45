"""Throttling an agent that is idle or repeats itself."""

from itertools import cycle

import pytest

from tests.support.model_requests import wait_for_request
from tests.support.request_failures import get_request_intervals
from tests.support.waiting import wait_until
from wad_magic.testing import bash, call, python, say

pytestmark = pytest.mark.slow

# The output of each differs between executions at most in ids, counters and times.
REPETITIVE_CODE = [
    "1 / 0",
    "import random; raise ValueError(random.random())",
    "object.__new__(type('A', (), {}))",
    "n = globals().get('n', 0) + 1; print(f'Attempt {n} of many')",
    "%time pass",
    "import uuid; open(f'/nope/run-{uuid.uuid4().hex}.csv')",
    "import numpy; {'fit_time': numpy.random.rand(3), 'score': 0.5}",
    "import time, uuid, tempfile; print(time.time(), uuid.uuid4(), tempfile.mktemp())",
    "import datetime, random; print(datetime.datetime.now(), f'took {random.random()}')",
]


def cycle_turns(*replies):
    """Return a script step that opens each turn with the next of `replies`, then ends the turn."""
    opening_replies = cycle(replies)
    return lambda request: say("Done.") if request.results else next(opening_replies)


def get_request_offsets(server):
    """Return the seconds from the first request to each request."""
    return [request.at - server.requests[0].at for request in server.requests]


@pytest.mark.parametrize(
    ("step", "max_request_count"),
    [
        pytest.param(say("I'm done."), 60, id="text only"),
        pytest.param(bash("false"), 60, id="failing call"),
        pytest.param(cycle_turns(call("work_mode_status")), 100, id="status polling"),
        pytest.param(cycle_turns(bash("ls"), say("Nothing left.")), 100, id="call or text"),
    ],
)
def test_two_idle_hours_send_few_requests_and_all_hit_the_cache(
    wad, server, step, max_request_count
):
    server.default = step
    status = wad.run_to_completion("4 task")
    assert 7200 <= status.worked_seconds < 7210
    assert len(server.requests) <= max_request_count
    _, *later_requests = server.requests
    assert all(request.usage["cache_read_input_tokens"] for request in later_requests)
    assert len({request.text for request in later_requests}) > 1


def test_new_work_resets_the_idle_delay(wad, server):
    server.script += [say("Done.")] * 6 + [python("1"), say("Done."), python("2")]
    wad.run_to_completion("10m task")
    assert get_request_offsets(server)[:10] == [0, 0, 0, 2, 6, 14, 30, 30, 30, 30]


def test_polling_call_that_sleeps_gets_no_extra_delay(wad, server):
    wad.shell.user_ns["clock"] = wad.clock
    server.default = python("clock.time += 250")
    wad.run_to_completion("1h task")
    assert get_request_offsets(server)[10] == 2500


def test_status_explains_the_idle_delay_and_a_message_ends_it(wad, server):
    wad.clock.holds = lambda: len(server.requests) >= 5  # No delay elapses after that request.
    wad("1 task")
    wait_until(lambda: "Idle for 5 turns" in wad("status"))
    assert len(server.requests) == 5
    wad("say Try again")
    wait_for_request(server, 7)
    assert server.requests[5].text.endswith("Try again")


def test_two_alternating_idle_turns_are_throttled(wad, server):
    server.script += [bash("ls"), say("Done."), bash("pwd"), say("Done.")] * 50
    wad.run_to_completion("2h task")
    assert len(server.requests) < 200


@pytest.mark.parametrize("code", REPETITIVE_CODE)
def test_repeated_call_is_throttled_despite_incidental_differences(wad, server, code):
    server.script += [python(code)] * 14
    wad.run_to_completion("20m task")
    assert get_request_offsets(server)[14] > 400


@pytest.mark.parametrize("last_statement", ["", "assert False"])
def test_repeated_call_with_new_measurements_is_not_throttled(wad, server, last_statement):
    code = f"import random; print('loss', random.random()); {last_statement}"
    server.script += [python(code)] * 12
    wad.run_to_completion("1s task")
    assert server.requests[12].at == server.requests[0].at


def test_turn_far_past_the_deadline_is_throttled_but_not_aborted(wad, server):
    wad.shell.user_ns["clock"] = wad.clock
    server.script += [python("clock.time += 100; print('loss', 1 / clock.time)")] * 15
    server.script += [python("print('epoch', int(clock.time) % 10**6)")] * 8
    wad.run_to_completion("100s task")
    assert get_request_intervals(server) == [100] * 9 + [240] * 14
    assert not server.script


def test_question_aborted_for_repetition_is_not_reported_as_answered(wad, server):
    server.default = bash("false")
    assert wad.run_to_completion("say task").reason.startswith("Cut off with no answer")
