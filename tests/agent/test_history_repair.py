"""Changing a conversation that makes requests fail, and preserving it when it is not the cause."""

import json
from collections import Counter

import pytest

from tests.support.request_failures import TWO_CALLS, get_request_intervals
from wad_magic.testing import Fault, bash, error, python, say

pytestmark = pytest.mark.slow

UNUSABLE_RESPONSES = [
    pytest.param(error(500, "Failed to parse the tool call"), id="server error"),
    pytest.param(Fault(200, "<html>Blocked</html>"), id="html"),
    *(
        pytest.param(TWO_CALLS.but(breakage=breakage), id=breakage)
        for breakage in ("drop", "early_end", "garbage", "sse_error")
    ),
]


def fail_until(recovery_time):
    """Return a script step that responds with HTTP 500 before `recovery_time`."""
    return lambda request: error(500) if request.at < recovery_time else say("Back.")


@pytest.mark.parametrize(
    ("message", "error_code", "failure_count", "expected_delay"),
    [
        ("messages: prompt is too long", "request_body_timeout", 7, 0.3),
        ("messages: prompt is too long", "cmek_key_disabled", 7, 60),
        ("/v1/messages: Signature expired", "", 2, 60),
    ],
)
def test_http_400_unrelated_to_the_history_does_not_change_it(
    wad, server, message, error_code, failure_count, expected_delay
):
    server.script.append(bash("true").but(thinking="Hm"))
    server.script += [error(400, message, error_code)] * failure_count
    assert wad.run_to_completion("say go").reason == "Answered."
    assert len({request.raw for request in server.requests}) == 2
    assert get_request_intervals(server)[1] == pytest.approx(expected_delay, abs=0.1)


def test_rejected_history_loses_thinking_then_images_then_is_compacted(wad, server):
    plot_call = python("from PIL import Image; Image.new('RGB', (9, 9))").but(thinking="Hm")
    server.script += [plot_call, *[error(400, "messages.1: bad")] * 3, say("Fine.")]
    wad.run_to_completion("say go")
    _, *histories = (json.dumps(request.body["messages"]) for request in server.requests)
    block_types = [
        {name for name in ("thinking", "image", "tool_use") if f'"{name}"' in history}
        for history in histories[:3]
    ]
    assert block_types == [{"thinking", "image", "tool_use"}, {"image", "tool_use"}, {"tool_use"}]
    assert "A scripted summary." in histories[-1]


def test_rejection_that_survives_every_repair_is_retried_slowly(wad, server):
    server.script.append(bash("true"))
    server.default = error(400, "messages: no")
    assert wad.run_to_completion("30m task").state == "idle"
    assert len(server.requests) <= 38


def test_rejection_wrapped_in_a_cloud_error_message_is_repaired(wad, server):
    def reject_history_with_marker(request):
        if len(request.body["messages"]) > 1 and b"poison" in request.raw:
            reason = "messages: text content blocks must contain non-whitespace text"
            return error(400, f"The model returned the following errors: {reason}")
        return say("Done.")

    server.script.append(bash("echo poison"))
    server.default = reject_history_with_marker
    wad.run_to_completion("1h task")
    assert any(request.wants_summary for request in server.requests), wad("status")


@pytest.mark.parametrize("response", UNUSABLE_RESPONSES)
def test_request_is_changed_after_three_unusable_responses(wad, server, response):
    server.script.append(bash("echo poison"))
    server.default = lambda request: response if b"poison" in request.raw else say("Cured.")
    assert wad.run_to_completion("say task").reason == "Answered."
    assert max(Counter(request.raw for request in server.requests).values()) == 3
    assert "attempts to get your next reply" in server.requests[4].text
    assert "Cured" in wad("log")


@pytest.mark.parametrize("response", UNUSABLE_RESPONSES)
def test_repeatedly_failing_summary_falls_back_to_local_compaction(wad, server, response):
    wad.settings.compact_at_tokens = 4000
    server.summary = response
    server.script += [bash("seq 4000"), bash("true"), say("Went on.")]
    assert wad.run_to_completion("say task").reason == "Answered."
    assert "Compacted without the model" in wad("log")


def test_outage_during_compaction_does_not_discard_the_summary(wad, server):
    wad.settings.compact_at_tokens = 4000
    server.script.append(bash("seq 4000"))
    server.default = fail_until(wad.clock.get_time() + 600)
    server.summary = server.default
    wad.run_to_completion("12m task")
    log = wad("log 500")
    assert "Compacted" in log
    assert "without the model" not in log


@pytest.mark.parametrize("failure_count", [5, 6, 7])
def test_short_outage_preserves_the_conversation(wad, server, failure_count):
    failures = iter([error(500)] * failure_count)
    server.script.append(bash("echo precious"))
    server.default = lambda _: next(failures, say("Back."))
    server.summary = server.default
    wad.run_to_completion("say task")
    assert "Back." in wad("log")
    assert "Compacted" not in wad("log 500")


def test_long_outage_preserves_the_conversation(wad, server):
    server.script.append(bash("echo precious"))
    server.default = fail_until(wad.clock.get_time() + 3600)
    server.summary = error(500)
    wad.run_to_completion("61m task")
    assert "Back." in wad("log")
    assert "Compacted" not in wad("log 500")
    assert b'"tool_result"' in server.requests[-1].raw
