"""`%wad off`, `%wad pause` and kernel interrupts, during each activity of the agent."""

import pytest

from tests.support.busy_agent import (
    ACTIVITY_SCRIPTS,
    BLOCK_UNTIL_GO_CODE,
    BLOCKING_COMMAND,
    SPIN_CODE,
    start_busy_agent,
)
from tests.support.model_requests import wait_for_request
from tests.support.processes import find_processes
from tests.support.waiting import BLOCK_UNTIL_GO, wait_until
from wad_magic.testing import bash, python


def wait_for_journal_event(state_home, event_type):
    """Wait until the journal has an event of `event_type`, without using the kernel."""
    [journal] = state_home.glob("*/journal.jsonl")
    wait_until(lambda: f'"{event_type}"' in journal.read_text())


def wait_until_cells_are_accepted(kernel):
    """Wait until `kernel` has stopped aborting queued cells, as it does after an interrupt."""

    def is_cell_executed():
        kernel.collect_result(kernel.send_cell("", silent=True))
        return kernel.reply["status"] == "ok"

    wait_until(is_cell_executed)


@pytest.mark.parametrize("activity", ACTIVITY_SCRIPTS)
def test_off_stops_every_activity_permanently(kernel, server, activity):
    start_busy_agent(kernel, server, activity)
    request_count = len(server.requests)
    assert "Stopped. Worked 0:00:" in kernel.run_checked("%wad off")
    kernel.run_checked("%reload_ext wad_magic")
    kernel.run_checked("%wad wait")  # This returns only when no task of a run remains.
    assert kernel.get_status().state == "idle"
    assert kernel.evaluate_expression("kept") == 1
    assert not find_processes(BLOCKING_COMMAND)

    # A request from the stopped run would reach the server before this question is answered.
    kernel.run_checked("%wad new\n%wad say Ping\n%wad wait")
    assert [request.text for request in list(server.requests)[request_count:]] == ["Ping"]


@pytest.mark.parametrize("activity", ["stream", "shell", "python"])
def test_interrupt_pauses_and_resume_continues(kernel, server, state_home, activity):
    start_busy_agent(kernel, server, activity)
    kernel.manager.interrupt_kernel()
    wait_for_journal_event(state_home, "Paused")
    wait_until_cells_are_accepted(kernel)
    paused_status = kernel.wait_for_state("paused")
    assert "%wad resume" in kernel.run_checked("%wad")

    kernel.run_checked("%wad resume")
    request = wait_for_request(server, 1)
    assert kernel.get_status().remaining_seconds < paused_status.remaining_seconds
    if activity != "stream":
        assert "Interrupted" in request.results[0]


def test_interrupting_a_user_cell_does_not_pause_the_run(kernel, working_directory):
    kernel.run_checked("%wad 1 task")
    request = kernel.send_cell(SPIN_CODE)
    wait_until((working_directory / "began").exists)
    kernel.manager.interrupt_kernel()
    assert "KeyboardInterrupt" in kernel.collect_result(request).error
    assert kernel.get_status().state == "running"


@pytest.mark.parametrize("cell", ["%wad wait", "x = 1\n%wad wait"])
def test_interrupting_wait_pauses_the_run(kernel, cell):
    def receive_output():
        return kernel.client.get_iopub_msg(timeout=30)["content"].get("text", "")

    kernel.run_checked("%wad 1 task")
    request = kernel.send_cell(cell)
    wait_until(lambda: "⏱" in receive_output())
    kernel.manager.interrupt_kernel()
    assert kernel.collect_result(request).error
    kernel.wait_for_state("paused")


def test_interrupt_aborts_a_cell_queued_behind_the_agent(kernel, server):
    start_busy_agent(kernel, server, "python")
    queued_request = kernel.send_cell("kept = 2")
    kernel.run_checked("%wad rules")  # Its reply proves that the kernel has the cell above.
    kernel.manager.interrupt_kernel()
    kernel.collect_result(queued_request)
    assert kernel.reply["status"] == "aborted"
    kernel.wait_for_state("paused")
    assert kernel.evaluate_expression("kept") == 1


def test_pause_in_the_second_of_three_calls_gives_each_one_result(
    kernel, server, working_directory
):
    server.script.append(
        python("ran = [1]") + python(f"ran += [2]\n{SPIN_CODE}") + python("ran += [3]")
    )
    kernel.run_checked("%wad 1 task")
    wait_until((working_directory / "began").exists)
    kernel.run_checked("%wad pause")
    kernel.run_checked("%wad resume")
    first_result, second_result, third_result = wait_for_request(server, 1).results
    assert first_result == "(no output)"
    assert "Interrupted" in second_result
    assert "Not run" in third_result
    assert kernel.evaluate_expression("ran") == [1, 2]


def test_off_queued_behind_a_user_cell_precedes_the_next_agent_call(
    kernel, server, working_directory, state_home
):
    def reply_during_user_cell(_):
        wait_until((working_directory / "began").exists)
        return python("while True: pass")

    server.script.append(reply_during_user_cell)
    kernel.run_checked("%wad 1 task")
    wait_for_request(server, 0)
    kernel.send_cell(BLOCK_UNTIL_GO_CODE)
    off_request = kernel.send_cell("%wad off")
    wait_for_journal_event(state_home, "CallStarted")
    (working_directory / "go").touch()
    result = kernel.collect_result(off_request)
    assert not result.error
    assert "Stopped" in result.stdout


def test_run_all_finishes_wait_before_it_executes_off(kernel):
    kernel.send_cell("%wad 2s task")
    kernel.send_cell("%wad wait")
    assert "Reached its deadline" in kernel.run_cell("%wad off").stdout


def test_off_queued_behind_wait_does_not_stop_the_agents_python(kernel, server, working_directory):
    server.script.append(python(BLOCK_UNTIL_GO_CODE))
    kernel.run_checked("%wad 1 task")
    wait_until((working_directory / "began").exists)
    kernel.send_cell("%wad 1s")
    wait_request = kernel.send_cell("%wad wait")
    kernel.send_cell("%wad off")
    # This is answered during the agent's call, and only after the cells above have been received.
    kernel.client.kernel_info(reply=True, timeout=30)
    (working_directory / "go").touch()
    assert "Reached its deadline" in kernel.collect_result(wait_request).stdout


def test_off_with_an_invalid_signature_is_ignored(kernel, server):
    start_busy_agent(kernel, server, "python")
    second_client = kernel.manager.client()
    second_client.session = second_client.session.clone()
    second_client.session.session = "second-client"
    second_client.start_channels()
    try:
        second_client.session.key = b"wrong"
        second_client.execute("%wad off")
        # One socket delivers in order, so this reply proves that the kernel has read the off.
        second_client.session.key = kernel.client.session.key
        second_client.execute("%wad rules", reply=True, timeout=30)
    finally:
        second_client.stop_channels()
    assert "paused" in kernel.run_checked("%wad pause")


def test_aborted_off_cell_stops_neither_this_run_nor_the_next(kernel, server, working_directory):
    server.script.append(bash(BLOCK_UNTIL_GO))
    kernel.run_checked("%wad 1 first")
    wait_for_request(server, 0)
    # The sleep gives the next request time to be queued. The kernel sends no acknowledgement.
    kernel.client.execute("import time; time.sleep(1); 1/0", stop_on_error=True)
    kernel.collect_result(kernel.client.execute("%wad off", stop_on_error=True))
    assert kernel.reply["status"] == "aborted"
    (working_directory / "go").touch()
    wait_for_request(server, 1)
    assert kernel.get_status().state == "running"
    kernel.run_checked("%wad 1s")  # A second off would clear a pending one.
    kernel.wait_for_state("idle")

    # A pending off takes effect before a Python call, so the shell command would not start.
    server.script += [python("x = 1"), bash("touch after_python; sleep 600")]
    kernel.run_checked("%wad 8h the night's task")
    wait_until((working_directory / "after_python").exists)
    assert kernel.get_status().state == "running", kernel.run_checked("%wad status")
