"""Undo keeps the files that a Jupyter server or another notebook writes during a tool call."""

import re
from contextlib import closing

import pytest

from tests.support.jupyter_server import JupyterServer
from tests.support.undo import (
    BLOCKING_COMMAND,
    REQUIRES_WRITE_RECORDING,
    find_checkpoint_number,
    read_files,
    release_blocked_call,
    wait_for_blocked_call,
)
from tests.support.waiting import BLOCK_UNTIL_GO, wait_until
from wad_magic.testing import bash

PRINT_TURNS = "import wad_magic; print(wad_magic.turns())"


def save_file(jupyter, name, text):
    jupyter.call_api("PUT", f"contents/{name}", {"type": "file", "format": "text", "content": text})


def test_two_notebooks_in_one_directory_do_not_revert_each_others_files(
    start_kernel, server, working_directory
):
    first_kernel = start_kernel()
    second_kernel = start_kernel(notebook="other.ipynb")
    server.script += [bash(f"echo 1 > first.txt; {BLOCK_UNTIL_GO}"), bash("echo 2 > second.txt")]
    assert "shared" not in first_kernel.run_checked("%wad say task")
    wait_until((working_directory / "began").exists)
    (working_directory / "other.ipynb").write_text("{}")
    output = second_kernel.run_checked("%wad say task\n%wad wait")
    assert "shared with another notebook's run (book.ipynb)" in output

    first_kernel.run_checked("%wad off\n%wad undo 0")
    assert sorted(read_files(working_directory)) == ["other.ipynb", "second.txt"]
    turn_table = first_kernel.get_turns_text()
    assert "another notebook's run  [second.txt]" in turn_table

    first_kernel.run_checked(f"%wad undo {find_checkpoint_number(turn_table, 'files before')}")
    second_kernel.run_checked("%wad undo 0")
    assert sorted(read_files(working_directory)) == ["began", "first.txt", "other.ipynb"]


@pytest.mark.slow
def test_a_save_from_jupyter_during_a_call_is_attributed_to_the_user_and_copied_immediately(
    server, working_directory, environment
):
    (working_directory / "draft.txt").write_text("draft")
    chapter_names = [f"paper{number:02}.md" for number in range(40)]
    server.script.append(bash(f"{BLOCK_UNTIL_GO}; echo agent > train.py; rm book.ipynb go"))
    with closing(JupyterServer(working_directory, environment)) as jupyter:
        session = jupyter.open_notebook("book.ipynb")
        jupyter.run_code(session, "%wad say task")
        wait_until((working_directory / "began").exists)
        # As with Save All, a snapshot finds some files before the server's event for them arrives.
        for name in chapter_names:
            save_file(jupyter, name, "mine")
        jupyter.call_api("PATCH", "contents/draft.txt", {"path": "final.txt"})
        save_file(jupyter, "train.py", "mine too")
        wait_until(lambda: "train.py" in jupyter.run_code(session, PRINT_TURNS))
        (working_directory / "go").touch()
        output = jupyter.run_code(session, "%wad wait\n%wad undo 0")

    expected_paths = ["book.ipynb", "final.txt", "go", *chapter_names, "train.py"]
    assert sorted(read_files(working_directory)) == expected_paths
    assert (working_directory / "train.py").read_text() == "mine too"
    assert "reload it from disk" in output


@REQUIRES_WRITE_RECORDING
@pytest.mark.slow
def test_undo_keeps_a_save_through_a_server_with_a_password(server, working_directory, environment):
    server.script.append(bash(f"echo agent > made; {BLOCKING_COMMAND}"))
    with closing(JupyterServer(working_directory, environment)) as jupyter:
        # The runtime file of a server with a password has an empty token.
        runtime_file = next(jupyter.runtime.glob("jpserver-*.json"))
        runtime_file.write_text(
            re.sub(r'"token": "[^"]*"', '"token": ""', runtime_file.read_text())
        )
        session = jupyter.open_notebook("book.ipynb")
        jupyter.run_code(session, "%wad say task")
        wait_for_blocked_call(working_directory)
        save_file(jupyter, "paper.md", "mine")
        release_blocked_call(working_directory)
        jupyter.run_code(session, "%wad wait\n%wad undo 0")

    assert (working_directory / "paper.md").read_text() == "mine"
    assert not (working_directory / "made").exists()
