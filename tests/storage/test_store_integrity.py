"""Chunks and change sets are synced to disk, and damage to them is detected and contained."""

import ctypes

import pytest
from IPython.core.error import UsageError

from tests.support.undo import (
    find_checkpoint_number,
    find_file_chunk,
    read_files,
    reply_after,
    run_shell,
)
from tests.support.waiting import BLOCK_UNTIL_GO, wait_until
from wad_magic.testing import bash, python, say

pytestmark = pytest.mark.slow

CACHESTAT_SYSCALL_NUMBER = 451


def count_dirty_pages(path):
    """Return the number of unsynced pages of `path`. Skip the test if cachestat is unavailable."""
    page_counts = (ctypes.c_uint64 * 5)()
    whole_file_range = (ctypes.c_uint64 * 2)()
    libc = ctypes.CDLL(None)
    with path.open("rb") as file:
        if libc.syscall(CACHESTAT_SYSCALL_NUMBER, file.fileno(), whole_file_range, page_counts, 0):
            pytest.skip("this system does not report dirty pages")
    return page_counts[1]


def overwrite_second_change_set(wad, state_home, text):
    """Replace change set 2 of the file history with `text` while the extension is unloaded."""
    wad.extension.close()
    next(state_home.glob("*/files-*/changes/2.json")).write_text(text)
    wad.load_extension()


def test_the_users_versions_are_synced_before_the_agents_code_runs(
    kernel, server, working_directory, state_home
):
    paper = working_directory / "paper.md"
    paper.write_text("first")
    server.script += [
        bash("true"),
        reply_after(lambda: paper.write_text("second"), python(f"!{BLOCK_UNTIL_GO}")),
    ]
    kernel.run_checked("text = 'mine'\n%wad say task")
    wait_until((working_directory / "began").exists)
    control_file = working_directory.parent / "control"
    control_file.write_text("not synced")
    if not count_dirty_pages(control_file):
        pytest.skip("this file system keeps no dirty pages")

    variable_chunks = [
        path for path in state_home.glob("*/variables/pieces/*") if b"mine" in path.read_bytes()
    ]
    assert len(variable_chunks) == 1
    stored_paths = [
        *variable_chunks,
        find_file_chunk(state_home, b"first"),
        find_file_chunk(state_home, b"second"),
        *state_home.glob("*/files-*/changes/*"),
        *state_home.glob("*/var*/changes/1.*"),
    ]
    assert [path for path in stored_paths if count_dirty_pages(path)] == []
    kernel.run_checked("%wad off")


@pytest.mark.parametrize("history_pattern", ["files-*", "variables"])
def test_an_empty_newest_change_set_affects_only_its_own_checkpoint(
    wad, server, working_directory, state_home, history_pattern
):
    file = working_directory / "f"
    file.write_text("0")
    for number in (1, 2):
        server.script += [bash(f"printf {number} > f") + python(f"x = {number}"), say("Done.")]
    wad.run_to_completion("1s task")
    wad.extension.close()
    change_sets = state_home.glob(f"*/{history_pattern}/changes/*")
    max(change_sets, key=lambda path: int(path.stem)).write_text("")
    wad.load_extension()

    wad("undo 1 x f")
    assert file.read_text() == "1"
    assert wad.shell.user_ns["x"] == 1
    assert "The files are as they were" in wad("undo 0")
    assert file.read_text() == "0"


def test_undo_reports_a_damaged_change_set_in_the_middle_of_the_history(
    wad, run_turns, working_directory, state_home
):
    run_turns("touch one", "touch two", "touch three", "touch four")
    overwrite_second_change_set(wad, state_home, "[1, 2")

    with pytest.raises(UsageError, match="is missing or corrupt"):
        wad("undo 2")
    assert "is damaged" in wad("undo 3")
    assert "The files are as they were" in wad("undo 1")
    assert list(read_files(working_directory)) == ["one"]


def test_undo_keeps_a_file_whose_first_version_is_in_a_damaged_change_set(
    wad, server, working_directory, state_home
):
    thesis = working_directory / "thesis"
    server.script += [
        bash("touch first"),
        reply_after(lambda: thesis.write_text("mine"), bash("echo >> thesis; touch new")),
    ]
    wad.run_to_completion("say task")
    overwrite_second_change_set(wad, state_home, "")

    assert "in the way: thesis" in wad("undo 0")
    assert list(read_files(working_directory)) == ["thesis"]


def test_a_damaged_chunk_is_never_restored(wad, run_turns, working_directory, state_home):
    (working_directory / "f").write_text("mine")
    run_turns("echo agent > f")
    chunk = find_file_chunk(state_home, b"mine")
    chunk.write_text("mime")

    with pytest.raises(UsageError, match=f"nothing was changed.*{chunk.name} is damaged"):
        wad("undo 0")
    assert (working_directory / "f").read_text() == "agent\n"


@pytest.mark.parametrize(("damaged_text", "user_command"), [("mime", "touch f"), ("", "true")])
def test_a_damaged_chunk_is_repaired_when_its_content_is_stored_again(
    wad, run_turns, working_directory, state_home, damaged_text, user_command
):
    (working_directory / "f").write_text("mine")
    run_turns("true")
    find_file_chunk(state_home, b"mine").write_text(damaged_text)
    run_shell(user_command, working_directory)
    run_turns("echo agent > f")

    wad("undo 0")
    assert (working_directory / "f").read_text() == "mine"


def test_undo_repairs_the_chunk_of_a_file_before_overwriting_the_file(
    wad, run_turns, working_directory, state_home
):
    run_turns("printf agent > f")
    find_file_chunk(state_home, b"agent").write_text("AGENT")
    wad("undo 0")

    wad(f"undo {find_checkpoint_number(wad('turns'), 'files before')}")
    assert (working_directory / "f").read_text() == "agent"
