"""Reloading and unloading the extension, and deliberate restarts of the kernel."""

import time

import psutil
import pytest

from tests.support.processes import list_descendants
from tests.support.waiting import BLOCK_UNTIL_GO, wait_until
from wad_magic.testing import bash, python, say

# The parts of the kernel's state that the extension modifies.
PROCESS_STATE_EXPRESSION = """(
    get_ipython().kernel.saved_sigint_handler, signal.getsignal(signal.SIGUSR2),
    get_ipython().display_pub.publish, list(get_ipython().input_transformers_cleanup),
    {name: list(c) for name, c in get_ipython().events.callbacks.items()},
    'wad' in get_ipython().magics_manager.magics['line'],
)"""


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_reload_keeps_exactly_one_run_active(kernel, server, working_directory):
    server.script.append(bash(f"{BLOCK_UNTIL_GO}; echo through"))
    kernel.run_checked("%wad 1 task")
    wait_until((working_directory / "began").exists)
    kernel.run_checked("%reload_ext wad_magic\n%reload_ext wad_magic")
    assert kernel.get_status().state == "running"
    assert len(server.requests) == 1

    (working_directory / "go").touch()
    wait_until(lambda: len(server.requests) > 1)
    assert server.requests[1].results == ["through"]


def test_unload_pauses_the_run_and_restores_the_process_state(start_kernel, server):
    kernel = start_kernel(load=False)
    server.script += [python("1"), bash("sleep 600 &")]
    kernel.run_checked(f"import signal, threading\nbefore = {PROCESS_STATE_EXPRESSION}")
    kernel.run_checked("%load_ext wad_magic")
    kernel.run_checked("%wad 1 task")
    wait_until(lambda: len(server.requests) > 2)

    kernel.run_checked("%unload_ext wad_magic")
    assert kernel.evaluate_expression(f"before == {PROCESS_STATE_EXPRESSION}")
    thread_names = kernel.evaluate_expression("[thread.name for thread in threading.enumerate()]")
    assert [name for name in thread_names if "wad" in name] == []
    wait_until(lambda: not list_descendants(kernel.pid))

    assert "paused" in kernel.run_checked("%load_ext wad_magic")
    server.requests.clear()
    kernel.run_checked("%wad resume")
    wait_until(lambda: server.requests)
    assert "The kernel has restarted" not in server.requests[0].text


@pytest.mark.parametrize("code", ["pass", "sum(range(10**12))"], ids=["responsive", "holding_gil"])
def test_deliberate_restart_pauses_the_run(kernel, server, working_directory, code):
    # The file shows that the call has started, since `code` may never release the GIL.
    tool_call = python(f"open('began', 'w').close()\n{code}").but(delay=0.1)
    server.script += [say("One."), say("Two."), tool_call]
    kernel.run_checked("%wad rule add Stay\n%wad 1 task")
    wait_until((working_directory / "began").exists)
    helper_processes = list_descendants(kernel.pid)

    kernel.restart()
    server.requests.clear()
    assert not any(map(is_alive, helper_processes))
    kernel.run_checked("%load_ext wad_magic")
    status = kernel.get_status()
    assert status.state == "paused"
    assert status.rules == ("Stay",)
    assert status.continuations >= 2
    assert not server.requests

    kernel.run_checked("%wad resume")
    wait_until(lambda: server.requests)
    assert "The kernel has restarted" in server.requests[0].text


def test_run_that_expires_during_a_restart_ends_and_keeps_its_rules(kernel):
    kernel.run_checked("%wad rule add Stay\n%wad 2s task")
    deadline = time.time() + 2
    kernel.restart()
    wait_until(lambda: time.time() > deadline)
    kernel.run_checked("%load_ext wad_magic")
    status = kernel.get_status()
    assert status.state == "idle"
    assert status.rules == ("Stay",)
