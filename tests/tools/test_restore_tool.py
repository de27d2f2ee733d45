"""The `restore` tool, with which the agent reverts its own turns."""

import re

import pytest

import wad_magic
from tests.support.tool_calls import build_turns
from wad_magic.testing import bash, call, python, say


def test_restore_reverts_a_turn_and_the_model_sees_it_as_rolled_back(
    wad, server, working_directory
):
    server.script += [
        python("x = 1"),
        say("Idea A."),
        python("x = 2") + bash("touch b"),
        say("Idea B."),
        call("restore", turn=1),
        python("x"),
    ]
    wad.run_to_completion("1s task")
    assert server.requests[6].results == ["1"]
    assert not (working_directory / "b").exists()
    wad.run_to_completion("compact")
    wad.run_to_completion("say more")
    assert re.search(r"Idea B\.  \[2 calls, rolled back", server.requests[-1].raw.decode())


@pytest.mark.parametrize("names", [[".", "x", "mine"], ["out", "paper.md", "x", "mine"]])
def test_restore_keeps_the_users_changes(wad, server, working_directory, names):
    (working_directory / "paper.md").write_text("draft")
    server.script += build_turns(python("x = 1") + bash("mkdir out; touch out/agent.csv"))
    wad.run_to_completion("say work")
    (working_directory / "paper.md").write_text("final")
    (working_directory / "out/user.csv").touch()
    wad.shell.run_cell("mine = 5")
    server.script.append(call("restore", turn=0, names=names))
    wad.run_to_completion("say revert")
    assert (working_directory / "paper.md").read_text() == "final"
    assert wad.shell.user_ns["mine"] == 5
    assert [path.name for path in (working_directory / "out").iterdir()] == ["user.csv"]
    assert "x" not in wad.shell.user_ns
    assert "apart from" in server.requests[-1].results[0]


def test_turn_table_reflects_the_agents_restores(wad, server):
    server.script += build_turns(
        bash("touch a"),
        call("restore", turn=0) + call("restore", turn=1),
        bash("touch b") + call("restore", turn=5) + call("restore", turn=1),
        call("restore", turn=99) + call("restore", turn=0) + call("restore", turn=8),
        call("restore", turn=0, names=["a"]),
    )
    wad.run_to_completion("1s task")
    rows = wad_magic.turns()
    turns_with_calls = [(row["turn"], row["kept"], row["changed"]) for row in rows if row["calls"]]
    assert turns_with_calls == [
        (1, True, ["a"]),
        (2, False, []),
        (5, True, []),
        (7, True, []),
        (10, True, ["a"]),
    ]
    assert rows[3]["summary"] == "the files before the agent restored turn 0"
    last_request = server.requests[-1].raw.decode()
    assert "turn 5 is the one in progress" in last_request
    assert "--runs-ago" not in last_request
    assert "The agent restored a from turn 0" in wad("log 50")
