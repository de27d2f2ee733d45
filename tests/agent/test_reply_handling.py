"""Replies that are truncated, refused, paused or malformed."""

import pytest

from wad_magic.testing import Reply, bash, python, say
from wad_magic.ui.wait import RunFailed

pytestmark = pytest.mark.slow

INVALID_JSON_CALL = Reply(({"type": "tool_use", "name": "python", "input": '{"code": "ran.app'},))


@pytest.mark.parametrize(
    ("stop_reason", "expects_summary"),
    [("max_tokens", False), ("model_context_window_exceeded", True)],
)
def test_truncated_call_is_not_executed_and_is_reported_to_the_model(
    wad, server, stop_reason, expects_summary
):
    truncated_call = python("cut = True").but(stop_reason=stop_reason, thinking="Hm")
    server.script += [python("1"), truncated_call]
    wad.run_to_completion("say go")
    assert "cut" not in wad.shell.user_ns
    assert b"cut = True" not in server.requests[-1].raw
    assert b"cut off" in server.requests[-1].raw
    assert any(request.wants_summary for request in server.requests) == expects_summary


def test_pause_turn_reply_is_resent_without_a_user_message(wad, server):
    server.script += [say("Part one").but(stop_reason="pause_turn"), say("Part two")]
    wad.run_to_completion("1s task")
    assert server.requests[1].body["messages"][-1] == {
        "role": "assistant",
        "content": list(say("Part one").blocks),
    }


def test_discarded_replies_execute_nothing_and_three_refusals_pause(wad, server):
    refusal = python("ran = 1").but(stop_reason="refusal")
    server.script += [
        refusal.but(stop_reason="schema_enforcement_failed"),
        refusal,
        refusal,
        say("A reply resets the refusal count."),
    ]
    server.default = refusal
    with pytest.raises(RunFailed, match=r"three times in a row \(Scripted refusal.*%wad new"):
        wad.run_to_completion("4h task")
    assert "ran" not in wad.shell.user_ns
    assert len(server.requests) == 7
    assert {request.body["model"] for request in server.requests} == {"claude-opus-5-6"}
    assert {server.requests[index].text for index in (2, 3, 5, 6)} == {"Ok, keep working."}

    with pytest.raises(RunFailed):
        wad.run_to_completion("resume")
    assert len(server.requests) == 10


def test_refused_question_is_not_reported_as_answered(wad, server):
    server.default = say("No").but(stop_reason="refusal")
    status = wad.run_to_completion("say task")
    assert status.reason == "The model refused to answer (Scripted refusal.)."


def test_unusual_replies_leave_the_history_valid(wad, server):
    """The `server` fixture validates the history in every request."""
    fixed_id_call = Reply(
        ({"type": "tool_use", "id": "a", "name": "python", "input": {"code": "1"}},)
    )
    server.script += [
        Reply(),
        say(" \n"),
        Reply(thinking="Only a thought"),
        say("Lone \ud83d") + python("'\ud83d'"),
        fixed_id_call + fixed_id_call,
        fixed_id_call,
        say("No call").but(stop_reason="tool_use"),
        python("2").but(stop_reason="end_turn"),
        say("New").but(stop_reason="a_reason_from_the_future"),
    ]
    status = wad.run_to_completion("1m task")
    assert not server.script
    assert status.state == "idle"


@pytest.mark.parametrize("stop_reason", ["tool_use", "end_turn"])
def test_call_with_invalid_json_is_not_executed_and_is_reported(wad, server, stop_reason):
    executed_calls = []
    wad.shell.user_ns["ran"] = executed_calls
    reply = python("ran.append('before')") + INVALID_JSON_CALL + python("ran.append('after')")
    server.script += [reply.but(stop_reason=stop_reason), say("Fine.")]
    assert wad.run_to_completion("say go").reason == "Answered."
    assert executed_calls == ["before"]
    assert "not valid JSON" in server.requests[1].text
    log = wad("log")
    assert "not valid JSON" in log
    assert "Request failed" not in log


def test_context_overflow_inside_a_call_triggers_compaction(wad, server):
    def truncate_call_in_large_context(request):
        if len(request.raw) > 15_000:
            return INVALID_JSON_CALL
        return python("done = True")

    server.script.append(bash("seq 3000"))
    server.default = truncate_call_in_large_context
    wad.run_to_completion("1s task")
    assert wad.shell.user_ns["done"]
    assert [request.wants_summary for request in server.requests].index(True) == 4
