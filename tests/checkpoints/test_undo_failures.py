"""An undo or a snapshot that fails loses no file and reports its reason."""

import shutil

import pytest
from IPython.core.error import UsageError

from tests.support.undo import read_files, reply_after, run_shell, wait_for_kernel_exit
from wad_magic.testing import bash, python, say

CRASH_ON_SECOND_RENAME = """
import os, sys
def kill_on_rename(event, arguments):
    if event == 'os.rename' and 'new-1' in str(arguments[0]):
        os.kill(os.getpid(), 9)
sys.addaudithook(kill_on_rename)
"""


def test_an_undo_that_runs_out_of_disk_space_changes_nothing(kernel, server, working_directory):
    run_shell("echo small > a; seq 500000 > large; echo small > z", working_directory)
    server.script.append(bash("rm a; echo agent > large; echo agent > z; touch new"))
    kernel.run_checked("from resource import *\n%wad say task\n%wad wait")
    files_before = read_files(working_directory)
    turn_table_before = kernel.get_turns_text()

    kernel.run_checked("setrlimit(RLIMIT_FSIZE, (1_000_000, RLIM_INFINITY))")
    assert "nothing was changed" in kernel.run_cell("%wad undo 0").error
    assert read_files(working_directory) == files_before
    assert kernel.get_turns_text() == turn_table_before

    kernel.run_checked("setrlimit(RLIMIT_FSIZE, (RLIM_INFINITY, RLIM_INFINITY))\n%wad undo 0")
    assert sorted(read_files(working_directory)) == ["a", "large", "z"]


def test_an_undo_that_cannot_be_recorded_is_rolled_back(
    wad, run_turns, working_directory, state_home
):
    run_shell("mkdir -m 700 d; echo mine | tee d/a b > c; chmod 600 c", working_directory)
    run_turns("rm -r d; echo agent > b; chmod 644 c; mkdir n; touch n/f")
    files_before = read_files(working_directory)
    [history_directory] = state_home.glob("*/files-*/changes")
    wad("undo 0 --dry-run")
    history_directory.rename(history_directory.with_name("away"))

    with pytest.raises(UsageError, match="nothing was changed"):
        wad("undo 0")
    assert read_files(working_directory) == files_before
    assert not (working_directory / "d").exists()


def test_a_second_undo_completes_one_that_a_crash_interrupted(kernel, server, working_directory):
    run_shell("echo mine | tee a b > c", working_directory)
    expected = read_files(working_directory)
    server.script.append(bash("echo agent | tee a b c > d"))
    kernel.run_checked("%wad say task\n%wad wait")
    kernel.send_cell(f"{CRASH_ON_SECOND_RENAME}%wad undo 0")
    wait_for_kernel_exit(kernel)
    kernel.restart(now=True)

    assert "The files are as they were" in kernel.run_checked("%load_ext wad_magic\n%wad undo 0")
    assert read_files(working_directory) == expected


def test_undo_to_a_turn_whose_snapshot_failed_reports_the_reason(wad, server, state_home):
    def delete_chunk_store():
        [chunk_directory] = state_home.glob("*/files-*/pieces")
        shutil.rmtree(chunk_directory)

    second_turn = reply_after(delete_chunk_store, python("score = 2") + bash("echo 2 > f"))
    server.script += [python("score = 1"), say("One."), second_turn, say("Two.")]
    wad.run_to_completion("1s --maximize score task")
    assert "could not be saved" in wad("status")
    assert "could not be saved" in wad("diff")

    wad.reload_extension()
    assert "score 2, not saved, best" in wad("turns")
    with pytest.raises(UsageError, match=r"Turn 2 has no checkpoint: .*No such file"):
        wad("undo best")
