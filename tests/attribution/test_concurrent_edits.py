"""Undo and rollback keep the edits that another program makes during a tool call."""

import pytest

from tests.support.undo import (
    BLOCKING_CODE,
    BLOCKING_COMMAND,
    REQUIRES_WRITE_RECORDING,
    build_native_write,
    read_texts,
    release_blocked_call,
    run_during_blocked_call,
    run_shell,
    wait_for_blocked_call,
    wait_for_rollback,
)
from tests.support.waiting import wait_until
from wad_magic.testing import bash, call, python, say

pytestmark = REQUIRES_WRITE_RECORDING

REPLIES_BY_WRITER = {
    "shell": [bash(f"echo agent > model; {BLOCKING_COMMAND}; echo agent > log")],
    "python": [
        python(f"open('model', 'w').write('agent'); {BLOCKING_CODE} {build_native_write('log')}")
    ],
    "job": [
        bash(f"exec > log; echo agent > model; {BLOCKING_COMMAND}; echo late", background=True),
        call("jobs", action="wait"),
    ],
}


@pytest.mark.parametrize("writer_kind", REPLIES_BY_WRITER)
def test_a_rollback_keeps_files_that_an_editor_saved_during_the_turn(
    kernel, server, working_directory, writer_kind
):
    (working_directory / "thesis.tex").write_text("draft")
    server.script += [*REPLIES_BY_WRITER[writer_kind], python("score = 0"), say("Worse.")]
    kernel.run_checked("score = 1\n%wad 1h --keep-best --maximize score task")
    run_during_blocked_call(
        "sed -i s/draft/final/ thesis.tex; printf mine > labels.csv", working_directory
    )
    wait_for_rollback(server)
    expected = {"thesis.tex": "final", "labels.csv": "mine"}
    assert read_texts(working_directory) == expected

    assert "ncertain" not in kernel.run_checked("%wad off\n%wad undo 0")
    assert read_texts(working_directory) == expected


@pytest.mark.parametrize(
    "command",
    [
        f"echo first > train.py; {BLOCKING_COMMAND}; echo agent > train.py",
        f"{BLOCKING_COMMAND}; mkdir old; mv train.py old",
    ],
    ids=["overwrite", "move"],
)
def test_an_edit_is_copied_before_the_running_command_replaces_it(
    wad, server, working_directory, command
):
    (working_directory / "train.py").write_text("old")
    server.script.append(bash(command))
    wad("say task")
    run_during_blocked_call("printf mine > train.py", working_directory)
    wad("wait")

    wad("undo 0")
    assert read_texts(working_directory) == {"train.py": "mine"}


def test_an_edit_is_copied_before_the_running_python_call_overwrites_it(
    kernel, server, working_directory
):
    (working_directory / "train.py").write_text("old")
    server.script.append(python(f"{BLOCKING_CODE} open('train.py', 'w').write('agent')"))
    kernel.run_checked("%wad say task")
    run_during_blocked_call("printf mine > train.py", working_directory)

    kernel.run_checked("%wad wait\n%wad undo 0")
    assert read_texts(working_directory) == {"train.py": "mine"}


def test_an_edit_is_copied_during_a_python_call_that_later_overwrites_it_natively(
    kernel, server, working_directory, state_home
):
    server.script.append(python(f"{BLOCKING_CODE} {build_native_write('table.csv')}"))
    kernel.run_checked("%wad say task")
    wait_for_blocked_call(working_directory)
    (working_directory / "table.csv").write_text("mine")
    wait_until(lambda: list(state_home.glob("*/files-*/changes/*.json")))
    release_blocked_call(working_directory)

    kernel.run_checked("%wad wait\n%wad undo 0")
    assert read_texts(working_directory) == {"table.csv": "mine"}


def test_a_directory_that_the_user_moves_in_is_copied_before_it_is_overwritten(
    wad, server, working_directory
):
    run_shell("mkdir ../labels; printf mine > ../labels/a", working_directory)
    server.script.append(bash(f"{BLOCKING_COMMAND}; echo agent > labels/a"))
    wad("say task")
    run_during_blocked_call("mv ../labels .", working_directory)
    wad("wait")

    wad("undo 0")
    assert read_texts(working_directory) == {"labels/a": "mine"}


def test_an_edit_after_the_agents_write_in_the_same_call_is_attributed_to_the_user(
    wad, server, working_directory
):
    server.script.append(
        bash(f"echo agent > train.py; rm -f labels; cat labels; {BLOCKING_COMMAND}")
    )
    wad("say task")
    run_during_blocked_call("printf mine | tee train.py > labels", working_directory)
    wad("wait")

    wad("undo 0")
    assert read_texts(working_directory) == {"train.py": "mine", "labels": "mine"}


def test_an_edit_to_a_file_that_the_agent_holds_open_is_uncertain(
    kernel, server, working_directory
):
    # The sleep makes the open older than the 0.05 seconds for which it counts as brief.
    server.script.append(python("results = open('results', 'a'); __import__('time').sleep(0.1)"))
    kernel.run_checked("%wad say task\n%wad wait")
    run_shell("printf mine >> results", working_directory)

    assert "Uncertain who changed these, so kept: results" in kernel.run_checked("%wad undo 0")
    assert read_texts(working_directory) == {"results": "mine"}
