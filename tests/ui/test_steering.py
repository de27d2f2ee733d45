"""Commands and cells that the user sends while the agent's Python occupies the main thread."""

from tests.support.busy_agent import BLOCK_UNTIL_GO_CODE, start_busy_agent
from tests.support.model_requests import wait_for_request
from tests.support.waiting import wait_until
from wad_magic.testing import python


def test_steering_commands_execute_immediately(kernel, server):
    start_busy_agent(kernel, server, "python")
    assert ", in 1:" in kernel.run_checked("# More time\n%wad extend 1h\n%wad rule add Be brief")
    assert "next step" in kernel.run_checked("%%wad\nUse the median")
    assert "Running python" in kernel.run_checked("%wad status")
    assert "no rule 7" in kernel.run_cell("%wad rule del 7").error
    assert "State: paused" in kernel.run_checked("# Enough\n%wad pause")
    kernel.run_checked("%wad resume")
    assert wait_for_request(server, 1).raw.count(b"Use the median") == 1


def test_queued_cells_execute_in_order_before_the_next_agent_call(
    kernel, server, working_directory
):
    server.script.append(python(BLOCK_UNTIL_GO_CODE) + python("len(done)"))
    kernel.run_checked("done = []\n%wad 1 task")
    wait_until((working_directory / "began").exists)
    for index in range(8):
        # The sleep gives the agent's second call time to become ready between two cells.
        kernel.send_cell(f"time.sleep(0.03); done.append({index})")
    kernel.send_cell("%wad say Use them all")
    kernel.run_checked("%wad rules")  # Its reply proves that the kernel has the cells above.
    (working_directory / "go").touch()
    request = wait_for_request(server, 1)
    assert request.results[1] == "8"
    assert request.raw.index(b"done.append(7)") < request.raw.index(b"Use them all")
