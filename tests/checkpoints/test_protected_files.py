"""`--protect` reverts the agent's changes to a path, and no change of the user's."""

import pytest

from tests.support.undo import (
    BLOCKING_CODE,
    REQUIRES_WRITE_RECORDING,
    read_files,
    read_texts,
    run_during_blocked_call,
    run_shell,
)
from wad_magic.files.scanner import MAX_FILE_COUNT
from wad_magic.testing import bash, call, python, say


@pytest.mark.slow
def test_a_protected_directory_over_the_file_limit_keeps_its_files(wad, server, working_directory):
    run_shell("mkdir data; echo mine | tee data/a > data/b", working_directory)
    run_shell("touch ../0 ../1", working_directory)  # Hard links are faster to create than files.
    wad.shell.run_cell("import ctypes; libc = ctypes.CDLL(None)")
    loop = f"for n in range({MAX_FILE_COUNT}):"
    server.script += [
        bash("echo agent > data/a")
        + python(f"{loop} libc.link(b'../%d' % (n % 2), b'data/%d' % n)"),
        say("Too many."),
        python(f"assert open('data/b').read()\n{loop} libc.unlink(b'data/%d' % n)"),
        say("Tidied."),
    ]
    wad.run_to_completion("1m --protect data task")

    assert "could not be put back: data" in server.requests[2].text
    expected = dict.fromkeys(["data/a", "data/b"], (b"mine\n", 0o100644))
    assert read_files(working_directory) == expected


def test_the_restore_tool_does_not_bypass_protection(wad, server, working_directory):
    (working_directory / "labels").write_text("mine")
    wad.shell.run_cell("y = 'mine'")
    server.script += [bash("printf agent > labels") + python("y = 'agent'"), say("Done.")]
    server.script += [call("restore", turn="2"), say("Restored.")]
    wad.run_to_completion("1m --protect labels --protect y task")

    assert "Files that changed: labels" in server.requests[3].results[0]
    assert (working_directory / "labels").read_text() == "mine"
    assert wad.shell.user_ns["y"] == "mine"


def test_a_protected_memory_map_is_restored_before_the_score(wad, server):
    wad.shell.run_cell("import numpy as np; y = np.memmap('y', 'u1', 'w+', shape=9)")
    server.script += [python("y[0] = 9"), say("Done."), python("y[1] = 9"), say("Done.")]
    status = wad.run_to_completion("1m --protect ./y --maximize 'int(y.sum())' task")

    assert status.best_score == 0
    assert wad.shell.user_ns["y"].sum() == 0


@REQUIRES_WRITE_RECORDING
def test_protection_reverts_a_write_through_a_hard_link(wad, server, working_directory):
    run_shell("mkdir data; printf mine > data/test", working_directory)
    server.script += [bash("cp -al data copy"), bash("echo agent >> copy/test"), say("Done.")]
    status = wad.run_to_completion("1s --protect data --check '! grep agent data/test' task")
    assert status.check_passed


@REQUIRES_WRITE_RECORDING
def test_protection_keeps_a_directory_that_the_user_adds_during_a_call(
    kernel, server, working_directory
):
    (working_directory / "data").mkdir()
    server.script.append(python(BLOCKING_CODE))
    kernel.run_checked("%wad say --protect data task")
    run_during_blocked_call("mkdir data/new; printf mine > data/new/labels", working_directory)
    kernel.run_checked("%wad wait")
    assert read_texts(working_directory) == {"data/new/labels": "mine"}
