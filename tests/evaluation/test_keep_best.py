"""`--keep-best`, which rolls back every turn that lowers the score or fails the check."""

import wad_magic
from tests.support.reports import read_changes_section
from tests.support.tool_calls import build_turns
from wad_magic.testing import bash, python, say


def set_score_and_state(score, state="good"):
    return python(f"score = {score}") + bash(f"echo {state} {score} > state")


def test_worse_turns_are_rolled_back_and_the_target_ends_the_run(wad, server, working_directory):
    wad.shell.run_cell("score = 1")
    server.script += build_turns(
        set_score_and_state(3),
        set_score_and_state(2),
        set_score_and_state(9, "broken"),
        python("score_after_rollback = score"),
        set_score_and_state(5),
        set_score_and_state(4) + bash("echo Found it > FINDINGS.md"),
    )
    status = wad.run_to_completion(
        '8h --keep-best --target 5 --maximize score --check "! grep broken state" go'
    )
    assert status.reason == "Reached its target."
    assert status.worked_seconds < 60
    assert "was rolled back" in server.requests[4].text
    assert "propose" in server.requests[10].text
    assert wad.shell.user_ns["score_after_rollback"] == 3
    assert wad.shell.user_ns["score"] == 5
    assert (working_directory / "state").read_text() == "good 5\n"
    assert (working_directory / "FINDINGS.md").exists()
    kept_flags = [row["kept"] for row in wad_magic.turns()]
    assert kept_flags == [True, True, False, False, True, True, False]


def test_report_lists_kept_and_rolled_back_changes(wad, server, working_directory):
    wad.shell.run_cell("x = 1")
    server.script += [python("x = 5"), say("Good."), python("x = 2") + bash("touch b"), say("Bad.")]
    status = wad.run_to_completion("1m --keep-best --maximize x task")
    changes = read_changes_section(status.report)
    assert "x: 1 → 5" in changes
    assert "b (turn 2)" in changes
    assert "Files added" not in changes
    assert "Files: b. To get one again: %wad undo 2 NAME" in wad("log 50")
    wad("undo 2 b")
    assert (working_directory / "b").exists()
