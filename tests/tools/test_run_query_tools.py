"""The tools that query the run itself: `work_mode_status` and `recall`."""

from tests.support.tool_calls import run_tool_calls
from wad_magic.testing import bash, call, python


def test_work_mode_status_reports_time_budget_and_rules(wad, server):
    wad("rule add Be brief")
    server.script.append(call("work_mode_status"))
    wad.run_to_completion("10m --budget 5 task")
    [result] = server.requests[1].results
    for expected in ("0:10:00", "Continuations: 0", "of $5.00", "by the deadline", "1. Be brief"):
        assert expected in result


def test_recall_finds_calls_that_compaction_removed(wad, server):
    run_tool_calls(
        wad,
        server,
        python("alpha = 3; print('AUC', 0.9 + alpha / 100)"),
        *[bash(f"seq {n} 999") for n in range(20)],
    )
    wad.run_to_completion("compact")
    regex_match, literal_match, many_matches, no_match = run_tool_calls(
        wad,
        server,
        call("recall", pattern=r"auc \d\.\S+$"),
        call("recall", pattern="Print('auc"),
        call("recall", pattern="^99"),
        call("recall", pattern="aucx"),
    )
    assert regex_match == (
        "--- run 1, turn 1\n[python] alpha = 3; print('AUC', 0.9 + alpha / 100)\n[result] AUC 0.93"
    )
    assert literal_match == regex_match
    assert "last 15 of 20" in many_matches
    assert len(many_matches) < 15_000
    assert no_match == "Nothing matches."
