"""Checkpoints when the working directory is moved or deleted, or the process leaves it."""

import os
from pathlib import Path

import pytest

from tests.support.undo import reply_after
from wad_magic.testing import bash, python
from wad_magic.ui.wait import RunFailed


def test_a_renamed_working_directory_pauses_the_run_until_it_is_renamed_back(
    wad, server, working_directory
):
    moved_directory = working_directory.with_name("moved")
    server.script += [
        bash("touch one"),
        reply_after(lambda: working_directory.rename(moved_directory), bash("touch two")),
    ]
    with pytest.raises(RunFailed, match=f"was moved to {moved_directory}. Put it back"):
        wad.run_to_completion("1h task")
    with pytest.raises(RunFailed, match=r"is missing|was moved"):
        wad.run_to_completion("resume")

    moved_directory.rename(working_directory)
    server.script.append(bash("touch three"))
    wad.run_to_completion("1s")
    assert "Removed: one, three" in wad("undo 0")


def test_undo_restores_a_working_directory_that_the_agent_deleted(wad, server, working_directory):
    (working_directory / "data").write_text("mine")
    server.script.append(bash(f"rm -r {working_directory}"))
    with pytest.raises(RunFailed, match="was deleted"):
        wad.run_to_completion("1h task")

    wad("undo 0")
    assert (working_directory / "data").read_text() == "mine"


def test_the_agent_and_the_user_have_separate_current_directories(wad, server, working_directory):
    (working_directory / "f").write_text("mine")
    server.script += [python("import os; os.mkdir('sub'); os.chdir('sub')"), python("!touch g")]
    wad.run_to_completion("1s task")
    assert (working_directory / "sub/g").exists()
    assert Path.cwd() == working_directory

    os.chdir(working_directory.parent)  # A restarted kernel may start in another directory.
    server.script.append(python("!echo agent > f"))
    wad.run_to_completion("say One more thing")
    assert (working_directory / "f").read_text() == "agent\n"

    wad("undo 0")
    assert [path.read_text() for path in working_directory.glob("[fs]*")] == ["mine"]
