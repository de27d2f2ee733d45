"""Undo restores the variables that the agent changed and keeps the user's changes."""

import sys

import wad_magic
from tests.support.reports import read_changes_section
from tests.support.tool_calls import run_python_turns, run_user_cell
from tests.support.waiting import BLOCK_UNTIL_GO, wait_until
from wad_magic.testing import bash, python

INITIAL_CELL = """\
import numpy as np, pandas as pd
df = pd.DataFrame(np.ones((20_000, 10))).add_prefix('c')
clf = 'mine'
doomed = [1]
other = 1"""
INDEXED_TABLES_CELL = """\
import pandas as pd
days = pd.date_range('2020', periods=90)
by_day = pd.DataFrame({'x': range(90), 'k': list('abc') * 30}, days)
by_key = by_day.set_index(['k', 'x'])
categories = by_day.k.astype('category')"""
READ_INDEXED_TABLES = """\
by_day.loc['2020-02']
by_key.loc['a']
categories.value_counts()
by_day.resample('W').x.mean()
days.month"""


def test_undo_restores_the_agents_changes_and_keeps_the_users(wad, server):
    namespace = wad.shell.user_ns
    run_user_cell(wad, INITIAL_CELL)
    run_python_turns(
        wad,
        server,
        "df.drop(columns='c0', inplace=True); clf = 'good'; s = 2; del doomed",
        "clf = 'bad'; s = 1; scratch = {}; df.iloc[0, 0] = 5",
        options="--maximize s",
    )
    assert "df: 10 → 9 columns; doomed: deleted" in server.requests[2].text
    assert "df: 10 → 9 columns" in read_changes_section(wad_magic.status().report)
    for command in ("turns", "diff", "diff 1", "diff 0 2", "log 20"):
        assert "df: 10 → 9 columns" in wad(command), command

    run_user_cell(wad, "other = 2; mine = 3")
    assert "Variables to restore: clf, df, s\n" in wad("undo best --dry-run")
    assert run_user_cell(wad, "clf") == "bad"
    undo_output = wad("undo best")
    assert run_user_cell(wad, "clf") == "good"
    assert namespace["df"].shape == (20_000, 9)
    assert run_user_cell(wad, "df.iloc[0, 0]") == 1
    assert namespace["other"] == 2
    assert namespace["mine"] == 3
    assert "deleted: scratch" in undo_output
    assert "did not change them: mine, other" in undo_output

    redo_command = undo_output.split("%wad ")[-1].splitlines()[0]
    wad(redo_command)
    assert run_user_cell(wad, "clf") == "bad"
    assert namespace["scratch"] == {}
    assert run_user_cell(wad, "df.iloc[0, 0]") == 5

    wad("undo 0 df doomed")
    assert namespace["clf"] == "bad"
    assert namespace["df"].shape == (20_000, 10)
    assert namespace["doomed"] == [1]


def test_variable_that_both_authors_changed_is_restored_only_by_name(wad, server):
    run_user_cell(wad, "items = [0]")
    run_python_turns(wad, server, "items.append(1)")
    run_user_cell(wad, "items.append(2)")
    assert "%wad undo 0 items" in wad("undo 0")
    assert run_user_cell(wad, "items") == [0, 1, 2]
    wad("undo 0 items")
    assert run_user_cell(wad, "items") == [0]


def test_reading_a_dataframe_is_not_a_change(wad, server):
    run_user_cell(wad, INDEXED_TABLES_CELL)
    run_python_turns(wad, server, READ_INDEXED_TABLES)
    assert wad("diff") == "No file changed.\n"


def test_user_cell_between_two_calls_is_attributed_to_the_user(kernel, server, working_directory):
    kernel.run_checked("agents = []\nusers = []")
    server.script += [python("agents.append(1)"), bash(BLOCK_UNTIL_GO), python("agents.append(2)")]
    kernel.run_checked("%wad say task")
    wait_until((working_directory / "began").exists)
    kernel.run_checked("globals()['us' + 'ers'].append(1)")  # The source does not name `users`.
    (working_directory / "go").touch()
    kernel.run_checked("%wad wait\n%wad undo 0")
    assert kernel.evaluate_expression("agents") == []
    assert kernel.evaluate_expression("users") == [1]


def test_undo_restores_only_the_users_sys_path_entries(wad, server, working_directory, monkeypatch):
    interpreter_entry = f"{sys.base_prefix}/{sys.platlibdir}/python3.99"
    user_entry = str(working_directory / "src")
    monkeypatch.setattr(sys, "path", [*sys.path, interpreter_entry, user_entry])
    run_python_turns(wad, server, "import sys; del sys.path[-2:]")
    wad("undo 0")
    assert user_entry in sys.path
    assert interpreter_entry not in sys.path
