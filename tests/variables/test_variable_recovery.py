"""Variables are restored into a new kernel after a crash or a restart."""

import re

import pytest

from tests.support.crashes import CRASH_CODE, wait_for_crash
from tests.support.waiting import wait_until
from wad_magic.testing import bash, python, say

CREATE_VALUES_THAT_EXIT_ON_LOAD = """\
import os, sqlite3
db = sqlite3.connect(':memory:')
test_df = [1, 2]
class ExitOnLoad:
    def __reduce__(self): return os._exit, (self.code,)
bombs = ExitOnLoad()
bombs.code = 1
more = ExitOnLoad()
more.code = 2"""
ASSIGN_DURING_SHUTDOWN = """\
import time
try:
    open('began', 'w').close()
    time.sleep(600)
finally:
    while not get_ipython().exit_now:
        time.sleep(0.01)
    time.sleep(0.2)  # ipykernel schedules the stop of its event loop within this time.
    evening = 1
"""
ASSIGN_AND_AWAIT = """\
import asyncio
evening = 1
open('began', 'w').close()
await asyncio.sleep(600)"""
RESUME_AND_PRINT = "%load_ext wad_magic\n%wad resume\nprint(evening)"


def test_crash_recovery_restores_all_but_variables_that_kill_the_kernel(kernel, server):
    kernel.run_checked(CREATE_VALUES_THAT_EXIT_ON_LOAD)
    server.script += [
        python("model = 7"),
        say("Done."),
        python("late = 1; import time") + CRASH_CODE,
        python("print(test_df, model)"),
        bash("sleep 600"),
    ]
    kernel.send_cell("%wad 1 task")
    # The kernel dies once in the call, and once for each `ExitOnLoad` instance. It can die before
    # it is ready, so `restart_after_crash`, which waits for that, does not apply.
    for _ in range(3):
        wait_for_crash(kernel)
        kernel.manager.restart_kernel(now=True)
    wait_until(lambda: len(server.requests) >= 5)
    recovery_request, print_request = list(server.requests)[3:]
    assert re.search(
        r"are back as they were 0:00:\d\d ago.*model, os, sqlite3, test_df", recovery_request.text
    )
    assert "not back: bombs (loading it killed the kernel), db (" in recovery_request.text
    assert print_request.results == ["[1, 2] 7"]


def test_resume_in_a_new_kernel_replaces_no_existing_variable(kernel, server):
    server.script += [python("a = b = 'agent'"), bash("sleep 600"), bash("sleep 600")]
    kernel.run_checked("%wad 1 task")
    wait_until(lambda: len(server.requests) == 2)
    kernel.run_checked("%wad pause\n%wad turns")
    kernel.run_checked("evening = 1")
    for source in ("%wad undo 0 --dry-run", "b = 'mine'"):
        kernel.restart()
        kernel.run_checked(f"%load_ext wad_magic\n{source}")
    resume_output = kernel.run_checked("%wad resume\nprint(a, b, evening)")
    assert resume_output.endswith(": a, evening\nagent mine 1\n")
    wait_until(lambda: len(server.requests) >= 3)
    assert "were not replaced: b." in server.requests[2].text


def test_restart_saves_variables_when_the_event_loop_is_already_stopping(
    kernel, server, working_directory
):
    server.script += [bash("sleep 600"), bash("sleep 600")]
    kernel.run_checked("%wad 1 task")
    wait_until(lambda: server.requests)
    kernel.run_checked("%wad pause")
    kernel.manager.shutdown_wait_time = 60
    kernel.send_cell(ASSIGN_DURING_SHUTDOWN)
    wait_until((working_directory / "began").exists)
    kernel.restart()
    assert kernel.run_checked(RESUME_AND_PRINT).endswith("\n1\n")


@pytest.mark.parametrize("author", ["user", "agent"])
def test_restart_saves_the_variables_of_awaiting_code(kernel, server, working_directory, author):
    first_call = python(ASSIGN_AND_AWAIT) if author == "agent" else bash("sleep 600")
    server.script += [first_call, bash("sleep 600")]
    kernel.run_checked("%wad 1 task")
    wait_until(lambda: server.requests)
    if author == "user":
        kernel.send_cell(ASSIGN_AND_AWAIT)
    wait_until((working_directory / "began").exists)
    kernel.manager.shutdown_wait_time = 60
    kernel.restart()
    assert kernel.run_checked(RESUME_AND_PRINT).endswith("\n1\n")
