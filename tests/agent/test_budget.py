"""Enforcing and raising the --budget limit."""

from itertools import count

import pytest
from IPython.core.error import UsageError

from wad_magic.testing import bash, python, say

EXPENSIVE_TEXT = say("x" * 4000)  # About $0.02 of output tokens.


def script_endless_expensive_steps(server):
    """Make each reply cost about $0.02 and contain a call that differs from all earlier ones."""
    step_numbers = count()
    server.default = lambda _: EXPENSIVE_TEXT + python(str(next(step_numbers)))


def test_budget_pauses_before_the_next_request_and_can_be_raised(wad, server):
    script_endless_expensive_steps(server)
    status = wad.run_to_completion("4 --budget 0.10 task")
    assert status.state == "paused"
    assert 0.10 <= status.cost_usd < 0.13

    request_count = len(server.requests)
    for command in ("resume", "compact"):
        with pytest.raises(UsageError, match="budget"):
            wad(command)
    assert len(server.requests) == request_count
    assert 0.20 <= wad.run_to_completion("resume --budget $0.20").cost_usd < 0.23


def test_budget_is_checked_before_a_summary_request(wad, server):
    wad.settings.compact_at_tokens = 5000
    server.script.append(say("x" * 40_000) + python("1"))
    assert wad.run_to_completion("4 --budget 0.10 task").state == "paused"
    assert len(server.requests) == 1


def test_broken_stream_counts_against_the_budget(wad, server):
    server.default = EXPENSIVE_TEXT.but(breakage="drop")
    assert wad.run_to_completion("4 --budget 0.05 task").state == "paused"


def test_new_deadline_is_rejected_while_the_budget_is_spent(wad, server):
    server.script.append(EXPENSIVE_TEXT + bash("true"))
    assert wad.run_to_completion("1h --budget 0.02 task").state == "paused"
    with pytest.raises(UsageError, match="past its budget"):
        wad("8h The night's task")


def test_status_reports_that_a_spent_budget_was_raised(wad, server):
    server.script.append(EXPENSIVE_TEXT + bash("true"))
    wad.run_to_completion("1h --budget 0.02 task")
    wad("extend 1m --budget 6")
    assert "has since been raised" in wad("status")


def test_say_accepts_a_budget_only_when_it_starts_a_run(wad, server):
    script_endless_expensive_steps(server)
    assert 0.05 <= wad.run_to_completion("say --budget 0.05 go").cost_usd < 0.08
    assert server.requests[0].text == "go"
    for command in ("say --budget 5 more", "say more --budget 5", "compact --budget 5"):
        with pytest.raises(UsageError, match=r"[Oo]ptions"):
            wad(command)
