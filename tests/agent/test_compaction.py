"""When the conversation is compacted, what survives, and how size limits are learned."""

from itertools import pairwise

import pytest

import wad_magic
from tests.support.waiting import BLOCK_UNTIL_GO, wait_until
from wad_magic.testing import bash, error, python, say
from wad_magic.ui.wait import RunFailed

pytestmark = pytest.mark.slow

CONTEXT_LENGTH_ERROR = error(400, "This model's maximum context length is 16384 tokens.")


def build_steps(step_count, output_bytes=4000):
    """Return `step_count` calls that each print their index and `output_bytes` of padding."""
    padding_command = f"head -c {output_bytes} /dev/zero | tr '\\0' x"
    return [bash(f"echo step {index}; {padding_command}") for index in range(step_count)]


def get_requests_after_summaries(server):
    """Return each request that directly follows a summary request."""
    return [current for previous, current in pairwise(server.requests) if previous.wants_summary]


def count_input_tokens(request):
    return sum(count for field, count in request.usage.items() if field.endswith("input_tokens"))


def test_gateway_byte_limit_is_learned_from_one_rejection(wad, server):
    server.max_bytes = 64_000
    server.script += build_steps(60)
    wad.run_to_completion("say task")
    assert not server.script
    assert len(get_requests_after_summaries(server)) >= 3
    sizes = [len(request.raw) for request in server.requests]
    [size_after_rejection] = [size for previous, size in pairwise(sizes) if previous > 64_000]
    assert size_after_rejection < 64_000


def test_context_limit_is_learned_from_one_rejection(wad, server):
    server.max_tokens = 12_000
    server.script += build_steps(40)
    wad.run_to_completion("say task")
    assert not server.script
    assert sum(not request.usage for request in server.requests) == 1


def test_user_messages_and_current_rules_survive_verbatim(wad, server):
    wad.settings.compact_at_tokens = 6000
    wad("rule add Rule A")
    wad("rule add Rule B")
    wad.run_to_completion("say The {task}")
    wad("rule del 2")
    server.script += build_steps(20)
    wad.run_to_completion("say A later message")

    compacted_requests = get_requests_after_summaries(server)
    assert len(compacted_requests) >= 3
    for request in compacted_requests:
        [message] = request.body["messages"]
        text = message["content"][0]["text"]
        assert "The {task}" in text
        assert "A later message" in text
        assert "A scripted summary." in text
        assert "Remember:\n- Rule A\n\n" in text
        assert "Rule B" not in text
    summary_requests = [request for request in server.requests if request.wants_summary]
    assert all(request.usage["cache_read_input_tokens"] > 4000 for request in summary_requests)


@pytest.mark.parametrize(
    "summary", [error(413), say(" "), python("ran = 1")], ids=["error", "blank", "tool call"]
)
def test_missing_summary_falls_back_to_local_compaction(wad, server, summary):
    server.max_bytes = 40_000
    server.summary = summary
    server.script += build_steps(12)
    wad.run_to_completion("say task")
    assert not server.script
    assert "ran" not in wad.shell.user_ns
    assert b"[result] step 6" in get_requests_after_summaries(server)[0].raw


def test_run_continues_after_one_result_exceeds_the_byte_limit(wad, server):
    server.max_bytes = 16_000
    server.script += [*build_steps(1, output_bytes=19_000), python("done = True")]
    wad.run_to_completion("say task")
    assert wad.shell.user_ns["done"]


def test_three_failed_compactions_pause_with_instructions(wad, server):
    server.script += [python("1"), *[error(413)] * 4]
    with pytest.raises(RunFailed, match=r"%wad compact and then %wad resume"):
        wad.run_to_completion("1m task")
    assert not server.script
    wad("compact the numbers")
    assert wad.run_to_completion("resume").state == "idle"
    assert sum("focus on: the numbers" in request.text for request in server.requests) == 1


def test_compact_without_a_run_sends_one_request(wad, server):
    wad.run_to_completion("say task")
    assert wad.run_to_completion("compact").state == "idle"
    assert len(server.requests) == 2
    wad.run_to_completion("say more")
    assert len(server.requests[2].body["messages"]) == 1


def test_image_count_triggers_compaction_below_the_api_limit(wad, server):
    code = "from PIL import Image\nfor n in range(8): display(Image.new('RGB', ({}, n + 1)))"
    server.script += [python(code.format(width)) for width in range(1, 17)]
    wad.run_to_completion("say task")
    assert len(get_requests_after_summaries(server)) == 1


def test_text_before_a_tool_call_is_not_used_as_the_summary(wad, server):
    server.script += [bash("echo accuracy_$((900+31))"), say("Done.")]
    server.summary = say("Let me save my notes first.") + bash("echo hi > NOTES.md")
    wad.run_to_completion("say task")
    wad.run_to_completion("compact")
    wad.run_to_completion("say Go on")
    assert b"accuracy_931" in server.requests[-1].raw


def test_spurious_http_413_does_not_trigger_compaction_at_every_step(wad, server):
    server.script += [bash("echo 0"), error(413)]
    server.script += [bash(f"echo {index}") for index in range(1, 31)]
    wad.run_to_completion("1s task")
    assert sum(request.wants_summary for request in server.requests) < 5


def test_non_string_global_name_does_not_stop_the_run(wad, server):
    wad.settings.compact_at_tokens = 4000
    server.script += [python("globals().update({0: 'a'}); print('y' * 19000)"), say("Done.")]
    try:
        assert wad.run_to_completion("1s task").state == "idle"
    finally:
        wad.shell.user_ns.pop(0, None)


def test_max_tokens_is_reduced_for_a_server_that_counts_it_as_context(wad, server):
    def reject_large_max_tokens(request):
        if request.body["max_tokens"] > 10_000:
            return CONTEXT_LENGTH_ERROR
        return say("Done.")

    server.default = reject_large_max_tokens
    server.summary = reject_large_max_tokens
    assert wad.run_to_completion("say task").reason == "Answered."


def test_resume_resets_a_learned_max_tokens(wad, server, working_directory):
    server.script += [bash("true"), CONTEXT_LENGTH_ERROR, bash(BLOCK_UNTIL_GO)]
    wad("say task")
    wait_until((working_directory / "began").exists)
    wad("resume")
    (working_directory / "go").touch()
    wad("wait")
    assert wad_magic.status().state == "idle"
    initial, *_, learned, resumed = (request.body["max_tokens"] for request in server.requests)
    assert learned < initial
    assert resumed == initial


def test_deferred_compaction_shows_its_reason_until_it_completes(kernel, server):
    server.script += [say("x" * 4000) + bash("true"), bash("sleep 600")]
    server.summary = say("x" * 90_000).but(breakage="drop")
    kernel.run_checked("%wad 1h --budget 0.02 task\n%wad wait")
    kernel.run_checked("%wad extend 1m --budget 0.05\n%wad compact")
    assert "deferred to the next step: the budget is spent" in kernel.run_checked("%wad wait")

    server.summary = error(429, retry_after=60)
    kernel.run_checked("%wad extend 1m --budget 5\n%wad compact")
    wait_until(lambda: "429" in kernel.run_checked("%wad log"))

    server.summary = say("A summary.")
    kernel.run_checked("%wad resume")  # This ends the retry delay of 60 seconds.
    wait_until(lambda: not server.script)
    assert "deferred" not in kernel.run_checked("%wad status")


@pytest.mark.parametrize(
    "incomplete_summary",
    [
        pytest.param(say(" "), id="blank"),
        pytest.param(say("Frag").but(stop_reason="refusal"), id="refusal"),
        pytest.param(say("Frag").but(stop_reason="max_tokens"), id="max_tokens"),
    ],
)
def test_incomplete_summary_is_requested_again_in_a_single_message(wad, server, incomplete_summary):
    def summarize(request):
        if len(request.body["messages"]) > 1:
            return incomplete_summary
        return say("Whole.")

    server.summary = summarize
    wad.run_to_completion("say task")
    wad.run_to_completion("compact")
    wad.run_to_completion("say more")
    assert b"Whole." in server.requests[-1].raw
    assert b"Frag" not in server.requests[-1].raw


def test_model_with_tiered_prices_is_compacted_below_the_higher_tier(wad, server):
    server.script += [say("x" * 60_000) + bash(f"echo {index}") for index in range(9)]
    wad.run_to_completion("say --model claude-haiku-5-5 task")
    assert 80_000 < max(map(count_input_tokens, server.requests)) < 100_000
