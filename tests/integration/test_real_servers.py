"""Tests that can run against a real model. docs/back-ends.md describes how to enable them."""

import json
import os
from collections import defaultdict

import pytest

from tests.support.waiting import wait_until
from wad_magic.testing import python, say

LOCAL_SERVER_URL = os.environ.get("WAD_TEST_BASE_URL")
HOSTED_API_KEY = os.environ.get("WAD_TEST_HOSTED_KEY")
requires_llama = pytest.mark.skipif(not LOCAL_SERVER_URL, reason="set WAD_TEST_BASE_URL")
requires_hosted_key = pytest.mark.skipif(
    not HOSTED_API_KEY, reason="set WAD_TEST_HOSTED_KEY; it costs money"
)

# A tiny model can write little more than a `print` call, so make the agent's `print` plot too.
PATCH_PRINT_TO_PLOT = """
import builtins, pylab, sys
def plot_and_print(*args, _print=print, **options):
    if sys._getframe(1).f_code.co_filename.startswith("<agent"):
        pylab.plot([1, 4, 9])
    _print(*args, **options)
builtins.print = plot_and_print
get_ipython().user_ns_hidden.update(plot_and_print=plot_and_print)
"""


def run_silently(kernel, code):
    """Execute `code` without showing it to the agent. A tiny model would only repeat it."""
    kernel.collect_result(kernel.send_cell(code, silent=True))


def read_journal_lines(state_home):
    return [
        line
        for journal in state_home.glob("*/journal.jsonl")
        for line in journal.read_text().splitlines()
    ]


def run_command(kernel, state_home, command):
    """Run `%wad command` to completion, and return its journal events grouped by type."""
    initial_line_count = len(read_journal_lines(state_home))
    kernel.collect_result(kernel.send_cell(f"%wad {command}\n%wad wait"), timeout=600)
    assert len(list(state_home.glob("*/journal.jsonl"))) == 1
    events_by_type = defaultdict(list)
    for line in read_journal_lines(state_home)[initial_line_count:]:
        event = json.loads(line)
        events_by_type[event.get("type")].append(event)
    return events_by_type


@pytest.fixture(
    params=[
        "scripted",
        pytest.param("llama", marks=requires_llama),
        pytest.param("hosted", marks=requires_hosted_key),
    ]
)
def back_end(request, environment, server):
    """The name of the back end, after `environment` has been pointed at it."""
    if request.param == "llama":
        environment["ANTHROPIC_BASE_URL"] = LOCAL_SERVER_URL
    elif request.param == "hosted":
        del environment["ANTHROPIC_BASE_URL"]
        environment["ANTHROPIC_API_KEY"] = HOSTED_API_KEY
    else:
        server.key = "dummy"
        server.script += [python("print(6*7)"), say("42."), python("print(3*3)"), say("A curve.")]
    return request.param


@pytest.mark.timeout(900)
def test_tool_calls_caching_compaction_and_an_invalid_key(back_end, start_kernel, state_home):
    """Send four questions of at most $0.15 and one summary request, with 2,000-token replies."""
    is_tiny_model = back_end == "llama"
    kernel = start_kernel()
    run_silently(kernel, f"%config Wad.max_output_tokens = {120 if is_tiny_model else 2000}")
    run_silently(kernel, "%config Wad.model = 'claude-opus-5-6'")
    run_silently(kernel, PATCH_PRINT_TO_PLOT)

    def ask_question(text):
        events = run_command(kernel, state_home, f"say --budget 0.15 {text}")
        assert kernel.get_status().reason == "Answered.", kernel.run_checked("%wad log")
        if not is_tiny_model:
            assert not events["RequestFailed"], kernel.run_checked("%wad log")
        return events

    events = ask_question("Use the python tool to print 6*7")
    assert "42" in str(events["CallFinished"][0]["content"])
    events = ask_question("Use the python tool to print 3*3")
    assert any(call.get("plots") for call in events["CallFinished"])
    assert events["Charged"][0]["usage"]["cache_read"] > 500
    assert not any(charge.get("estimated") for charge in events["Charged"])

    [compaction] = run_command(kernel, state_home, "compact")["Compacted"]
    if is_tiny_model:
        # Its summary may exceed the token limit, and afterwards it only repeats that summary.
        kernel.run_checked("%config Wad.max_output_tokens = 8")
        assert run_command(kernel, state_home, "say --budget 0.15 Say OK.")["Replied"]
    else:
        assert compaction["by_model"]
        ask_question("Say OK.")

    kernel.run_checked("import os; os.environ['ANTHROPIC_API_KEY'] = 'sk-ant-not-a-key'")
    [pause] = run_command(kernel, state_home, "say --budget 0.15 Say OK.")["Paused"]
    assert pause["cause"] == "no_access"
    assert "401" in pause["detail"]
    assert kernel.get_status().cost_usd < 1


@requires_llama
@pytest.mark.timeout(900)
def test_llama_run_continues_after_a_context_overflow(start_kernel, environment, state_home):
    environment["ANTHROPIC_BASE_URL"] = LOCAL_SERVER_URL
    kernel = start_kernel()
    run_silently(kernel, "%config Wad.max_output_tokens = 120")
    kernel.run_checked("%wad 14m --model local Use the python tool to print 6*7")
    [journal] = state_home.glob("*/journal.jsonl")
    wait_until(lambda: '"CallFinished"' in journal.read_text(), timeout=300)

    def fill_context_and_check_recovery():
        """Request a long output if the agent is idle. Return whether it has recovered."""
        if kernel.get_status().state == "running" and "Idle" in kernel.run_checked("%wad"):
            kernel.run_checked("%wad say Use the python tool to print list(range(900))")
        _, _, after_overflow = journal.read_text().partition("context size")
        _, _, after_compaction = after_overflow.partition('"Compacted"')
        return '"Replied"' in after_compaction

    wait_until(fill_context_and_check_recovery, timeout=600)
