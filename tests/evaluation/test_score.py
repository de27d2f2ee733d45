"""The `--maximize` and `--minimize` score: the best turn, noise, dependencies and targets."""

import builtins
import re
from pathlib import Path

import pandas as pd
import pytest

import wad_magic
from tests.support.tool_calls import build_turns
from tests.support.waiting import wait_until
from wad_magic.testing import bash, python, say

pytestmark = pytest.mark.slow


def set_score_and_state(score, state):
    return python(f"score = {score}") + bash(f"echo {state} > state")


@pytest.mark.parametrize(("option", "sign"), [("--maximize", 1), ("--minimize", -1)])
def test_best_turn_has_a_numeric_score_and_a_passing_check(
    wad, server, working_directory, option, sign
):
    server.script += build_turns(
        set_score_and_state(2 * sign, "best"),
        set_score_and_state(9 * sign, "broken"),
        set_score_and_state("float('nan')", "nan"),
        set_score_and_state("'text'", "text"),
        set_score_and_state(1 * sign, "worse"),
    )
    status = wad.run_to_completion(f'1s {option} "score * 1" --check "! grep broken state" task')
    assert status.best_score == 2 * sign
    assert status.best_turn == 1
    assert "NameError" in server.requests[0].text
    assert f"is {sign}. Best so far: {2 * sign}, after turn 1" in server.requests[10].text
    wad("undo best")
    assert (working_directory / "state").read_text() == "best\n"


def test_noise_is_measured_and_an_unchanged_turn_is_never_best(wad, server):
    wad.shell.run_cell("import random; random.seed(1); level = 0")
    server.script += build_turns(
        bash("echo 1"), python("level = 0.1"), python("level = 9"), python("level")
    )
    status = wad.run_to_completion('1s --maximize "random.gauss(level, 1)" task')
    table = pd.DataFrame(wad_magic.turns())
    assert list(table.standing[:5]) == ["best", "unchanged", "noise", "best", "unchanged"]
    assert status.best_turn == 3
    assert 0.3 < table.spread[3] < 2
    assert table.changed[3] == ["level"]
    assert table.cost.sum() == pytest.approx(status.cost_usd)
    assert "within noise" in wad("turns")
    assert "the figure held" in wad("undo best")
    wad.shell.run_cell("level = 0")
    assert "did NOT hold" in wad("undo best")


@pytest.mark.parametrize(
    ("option", "expected_standing"), [("", "unconfirmed"), ("--repeats 2", "best")]
)
def test_repeats_take_at_most_a_fifth_of_the_run(
    wad, server, monkeypatch, option, expected_standing
):
    def score_slowly(value):
        wad.clock.time += 130
        return value

    monkeypatch.setattr(builtins, "score_slowly", score_slowly, raising=False)
    server.script += build_turns(python("folds = [7, 9, 8]"))
    wad.shell.run_cell("folds = [1, 2, 3]")
    wad.run_to_completion(f'10m --maximize "score_slowly(folds)" {option} task')
    best_row = wad_magic.turns()[1]
    assert best_row["score"] == 8
    assert best_row["spread"] == 1
    assert best_row["standing"] == expected_standing
    assert ("Not confirmed" in wad("status")) == (expected_standing == "unconfirmed")


def test_changed_evaluation_dependencies_are_shown_with_the_best_turn(
    wad, server, working_directory
):
    (working_directory / "check.sh").write_text("exit 1")
    wad.shell.run_cell("X_val = [1, 0, 0]\ndef score(): return sum(X_val) / len(X_val)")
    server.script += build_turns(python("del X_val[1:]") + bash("echo > check.sh"))
    start_output = wad('1s --maximize "score()" --check "sh check.sh" task')
    assert "read score, X_val, check.sh" in start_output
    assert "--protect" in start_output
    warning_pattern = re.compile(r"X_val: 3 \S+ 1 items; check.sh")
    assert warning_pattern.search(wad("wait"))
    assert warning_pattern.search(wad("turns"))
    assert warning_pattern.search(Path(wad_magic.status().report).read_text())
    assert warning_pattern.search(wad("undo best"))


def test_dependencies_include_what_a_module_or_a_method_reads(wad, working_directory, monkeypatch):
    monkeypatch.syspath_prepend(working_directory)
    (working_directory / "row_metrics.py").write_text(
        "def count_rows(): return len(open('val.csv').read())"
    )
    (working_directory / "val.csv").write_text("1")
    wad.shell.run_cell(
        "import row_metrics\n"
        "hard = [1]\n"
        "class Scorer:\n"
        "    def run(self): return len(hard)\n"
        "scorer = Scorer()"
    )
    start_output = wad("1s --maximize scorer.run()+row_metrics.count_rows() task")
    assert "val.csv" in start_output
    assert "hard" in start_output


def test_status_and_turn_table_show_the_reason_for_a_missing_score(wad):
    for expression, expected_reason in [
        ("accc", "NameError: name 'accc'"),
        ("len", "It gave <function len"),
        ("\"exec('raise OSError(1 * chr(65) + chr(10) + chr(66))')\"", "OSError: A…"),
    ]:
        wad.run_to_completion(f"1s --maximize {expression} task")
        assert expected_reason in wad("status")
        assert expected_reason in wad("turns")


@pytest.mark.parametrize(
    ("command", "expected_minutes"),
    [("resume --target 9", 60), ("resume --minimize x", 60), ("extend 30m", 90)],
)
def test_new_goal_during_the_wrap_up_restores_the_remaining_time(
    kernel, server, command, expected_minutes
):
    server.script += build_turns(python("x = 5"))
    server.default = say("Wrapping up").but(breakage="pings")
    kernel.run_checked("x = 1\n%wad 1h --maximize x --target 4 task")
    wait_until(lambda: len(server.requests) >= 3)
    assert kernel.get_status().remaining_seconds == 0
    assert "meets that target already: 5" in kernel.run_cell("%wad resume --target 3").error
    assert "target: 4" not in kernel.run_checked(f"%wad {command}")
    assert kernel.get_status().remaining_seconds / 60 == pytest.approx(expected_minutes, abs=5)
