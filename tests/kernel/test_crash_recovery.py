"""Recovery of a run after its kernel crashes."""

import os
import signal

import pytest

from tests.support.crashes import CRASH_CODE, restart_after_crash, wait_for_crash
from tests.support.kill_points import run_with_kills
from tests.support.processes import find_processes, list_descendants
from tests.support.waiting import wait_until
from wad_magic.testing import bash, python, say


def test_run_resumes_after_a_crash_and_the_agent_is_informed(
    start_kernel, server, environment, working_directory
):
    api_key = environment.pop("ANTHROPIC_API_KEY")
    kernel = start_kernel(is_cold=True)  # Covers recovery in a new interpreter.
    kernel.run_checked(
        f"import os; os.environ['ANTHROPIC_API_KEY'] = {api_key!r}\n"
        "%config Wad.max_output_tokens = 999"
    )
    kernel.run_checked("data = open('cells.log', 'a').write('ran')")
    fork_worker = python("import os, time\nif os.fork() == 0: time.sleep(60); os._exit(0)")
    server.script.append(fork_worker + bash("sleep 600.09 &") + CRASH_CODE + bash("touch never"))
    kernel.send_cell("%wad 1 task")

    restart_after_crash(kernel)
    wait_until(lambda: len(server.requests) > 1)
    request = server.requests[1]
    assert "kernel died while this call" in request.results[2]
    assert "Not run" in request.results[3]
    assert "The kernel has restarted" in request.text
    assert "open('cells.log'" in request.last_blocks[-2]["text"]
    assert request.headers["authorization"] == f"Bearer {api_key}"
    assert request.body["max_tokens"] == 999
    assert kernel.get_status().state == "running"
    assert not (working_directory / "never").exists()
    assert (working_directory / "cells.log").read_text() == "ran"
    assert not find_processes("sleep 600.09")


def test_three_crashes_without_a_finished_turn_pause_the_run(kernel, server):
    server.script += [CRASH_CODE, say("A finished turn."), CRASH_CODE, CRASH_CODE, CRASH_CODE]
    kernel.send_cell("%wad 1 task")
    for _ in range(4):
        wait_for_crash(kernel)
        kernel.manager.restart_kernel(now=True)  # It may crash again before a client connects.
    kernel.reconnect()
    assert "three crashes" in kernel.wait_for_state("paused").reason
    assert not server.script

    # The watchdog exits. Undo needs the recorder, so it runs until the extension is unloaded.
    wait_until(lambda: len(list_descendants(kernel.pid)) == 1)
    assert "recorder_process" in " ".join(list_descendants(kernel.pid)[0].cmdline())
    kernel.run_checked("%unload_ext wad_magic")
    wait_until(lambda: not list_descendants(kernel.pid))


def test_paused_run_stays_paused_after_a_crash(kernel):
    kernel.run_checked("%wad 1 task\n%wad pause")
    os.kill(kernel.pid, signal.SIGKILL)
    restart_after_crash(kernel)
    kernel.run_checked("%load_ext wad_magic")
    assert "You paused it" in kernel.get_status().reason


@pytest.mark.slow
def test_kills_at_random_points_lose_no_results(tmp_path):
    assert run_with_kills(tmp_path, kills=4, seed=1) >= 4


def test_crash_in_the_turn_that_passes_the_deadline_writes_a_report(
    kernel, server, working_directory
):
    server.script += [bash("sleep 3"), python("import os; os.kill(os.getpid(), 9)")]
    kernel.run_checked("%wad 3s task")
    restart_after_crash(kernel)
    assert wait_until(lambda: list(working_directory.glob("wad-report-*")))
