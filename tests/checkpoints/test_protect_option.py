"""`--protect` reverts the agent's changes to selected files and variables, but not the user's."""

import os
from pathlib import Path

import pytest
from IPython.core.error import UsageError

import wad_magic
from tests.support.sandbox import read_directory
from tests.support.waiting import BLOCK_UNTIL_GO, wait_until
from wad_magic.testing import bash, python, say


@pytest.fixture
def namespace(wad, working_directory):
    """The shell's namespace, with the array `y`, after creating the failing `tests/check.sh`."""
    (working_directory / "tests").mkdir()
    (working_directory / "tests/check.sh").write_text("exit 1")
    wad.shell.run_cell("import numpy as np; y = np.arange(4)")
    return wad.shell.user_ns


def test_protected_items_are_restored_before_the_evaluation(
    wad, server, working_directory, namespace
):
    server.script += [
        python("y[:] = 9; unprotected = 1"),
        bash("echo > tests/check.sh; touch tests/a b"),
        say("Done."),
        python("del y; import shutil; shutil.rmtree('tests')"),
    ]
    options = '--protect y --protect tests/ --check "sh tests/check.sh" --maximize "y.sum()"'
    status = wad.run_to_completion(f"1m {options} task")
    assert status.check_passed is False
    assert list(namespace["y"]) == [0, 1, 2, 3]
    assert read_directory(working_directory / "tests") == {"check.sh": b"exit 1"}
    assert namespace["unprotected"]
    assert (working_directory / "b").exists()

    continuation = server.requests[3].text
    assert "You have changed" not in continuation
    assert "were put back: tests/a, tests/check.sh, y." in continuation
    assert "`y.sum()` is 6." in continuation
    assert "changed and put back" in wad("status")
    assert "put back" in Path(status.report).read_text()

    wad("undo 2 tests/a")
    assert (working_directory / "tests/a").exists()
    wad("undo 0")
    assert not (working_directory / "b").exists()
    assert read_directory(working_directory / "tests") == {"check.sh": b"exit 1"}


def test_users_change_to_a_protected_item_is_kept(kernel, server, working_directory):
    (working_directory / "labels").write_text("old")
    server.script += [
        bash(BLOCK_UNTIL_GO),
        python("y = 'agent'; open('labels', 'w').write(y)"),
        bash("touch again; sleep 600"),
    ]
    kernel.run_checked("y = 'old'\n%wad 1 --protect y --protect labels task")
    wait_until((working_directory / "began").exists)
    kernel.run_checked("y = 'new'; open('labels', 'w').write(y)")
    (working_directory / "go").touch()
    wait_until((working_directory / "again").exists)
    kernel.run_checked("%wad off\n%wad wait")
    assert kernel.evaluate_expression("y") == "new"
    assert (working_directory / "labels").read_text() == "new"


def test_protected_variable_is_restored_before_a_user_cell(kernel, server, working_directory):
    server.script += [
        python("y[0] = 'agent'"),
        bash(BLOCK_UNTIL_GO),
        say("Done."),
        bash("touch next"),
    ]
    kernel.run_checked("y = ['old']\n%wad 1 --protect y task")
    wait_until((working_directory / "began").exists)
    kernel.run_checked("y.append('new')")
    (working_directory / "go").touch()
    wait_until((working_directory / "next").exists)
    assert kernel.evaluate_expression("y") == ["old", "new"]
    assert "put back: y" in kernel.run_checked("%wad status")


@pytest.mark.parametrize(
    ("name", "expected_message"),
    [
        ("test", "Did you mean tests"),
        (os.devnull, "inside the working"),
        ("lazy", "could not restore"),
        (".cache", "not saved"),
    ],
)
def test_item_that_cannot_be_protected_is_a_usage_error(
    wad, server, namespace, name, expected_message
):
    Path(".cache").mkdir()
    namespace["lazy"] = (n for n in ())
    with pytest.raises(UsageError, match=expected_message):
        wad(f"1 --protect {name} task")
    assert wad_magic.status().state == "idle"
    assert not server.requests
