"""Helpers for the tests of checkpoints, file attribution and the chunk store."""

import subprocess
import sys

import pytest

from tests.support.waiting import BLOCK_UNTIL_GO, wait_until
from wad_magic.testing import say

# A reply whose output tokens exhaust a budget of 0.02.
EXPENSIVE_REPLY = say("x" * 4000)
# The flag files of these two lie outside the working directory, so that no snapshot has them.
BLOCKING_COMMAND = f"(cd ..; {BLOCK_UNTIL_GO})"
BLOCKING_CODE = f"__import__('subprocess').run({BLOCKING_COMMAND!r}, shell=True);"
REQUIRES_WRITE_RECORDING = pytest.mark.skipif(
    sys.platform != "linux", reason="only Linux records writes"
)


def run_shell(command, directory):
    """Run `command` in `directory` as a process of the user's, and raise if it fails."""
    subprocess.run(command, shell=True, cwd=directory, check=True, capture_output=True)


def read_files(directory):
    """Return `(bytes or link target, mode)` by relative path, without the generated reports."""
    files = {}
    for path in directory.rglob("*"):
        if "wad-report" in path.name:
            continue
        relative_path = str(path.relative_to(directory))
        if path.is_symlink():
            files[relative_path] = (path.readlink(), path.lstat().st_mode)
        elif path.is_file():
            files[relative_path] = (path.read_bytes(), path.lstat().st_mode)
    return files


def read_texts(directory):
    """Return the text of each file in `directory` by relative path, without the notebooks."""
    paths = [path for path in directory.rglob("*") if path.is_file() and "ipynb" not in path.name]
    return {str(path.relative_to(directory)): path.read_text() for path in paths}


def reply_after(action, reply):
    """Return a script step that calls `action` while the request is pending, then sends `reply`."""

    def handle_request(_request):
        action()
        return reply

    return handle_request


def build_native_write(path):
    """Return Python code that writes `path` from native code, which raises no audit event."""
    return f"__import__('polars').DataFrame({{'a': [1]}}).write_csv({path!r})"


def wait_for_blocked_call(working_directory):
    """Wait until the agent has entered `BLOCKING_COMMAND` or `BLOCKING_CODE`."""
    wait_until((working_directory.parent / "began").exists)


def release_blocked_call(working_directory):
    """Let `BLOCKING_COMMAND` or `BLOCKING_CODE` return."""
    (working_directory.parent / "go").touch()


def run_during_blocked_call(command, working_directory):
    """Run `command` as the user while the agent's call is blocked, then release the call."""
    wait_for_blocked_call(working_directory)
    run_shell(command, working_directory)
    release_blocked_call(working_directory)


def wait_for_rollback(server):
    """Wait until a request to `server` tells the model that its turn was rolled back."""
    wait_until(lambda: any("rolled back" in request.text for request in list(server.requests)))


def wait_for_kernel_exit(kernel):
    wait_until(lambda: not kernel.manager.is_alive())


def find_checkpoint_number(turn_table, text):
    """Return the number of the last row of `turn_table` that contains `text`."""
    rows = [row for row in turn_table.splitlines() if text in row]
    return rows[-1].split()[0]


def parse_redo_command(undo_output):
    """Return the arguments of the last `%wad` command in `undo_output`, which reverts the undo."""
    return undo_output.split("%wad ")[-1]


def list_file_chunks(state_home):
    return list(state_home.glob("*/files-*/pieces/*"))


def find_file_chunk(state_home, content):
    """Return the path of the one stored chunk whose bytes are `content`."""
    [chunk] = [path for path in list_file_chunks(state_home) if path.read_bytes() == content]
    return chunk


def measure_store_bytes(state_home):
    return sum(path.stat().st_size for path in list_file_chunks(state_home))
