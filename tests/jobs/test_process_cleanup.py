"""The processes and threads that the agent starts end with its call or its run."""

import pytest

from tests.support.processes import find_processes
from tests.support.waiting import BLOCK_UNTIL_GO, wait_until
from wad_magic.testing import bash, python

START_WRITER_THREAD = """\
import os, threading, time
os.mkdir('exp2')
os.chdir('exp2')
def save_model():
    while True:
        time.sleep(0.1)
        open('model.pkl', 'w').write('agent')
threading.writer_thread = threading.Thread(target=save_model)
threading.writer_thread.start()"""


@pytest.mark.parametrize("ending", ["off", "shutdown", "kill", "undo"])
def test_no_agent_process_outlives_the_run(kernel, server, working_directory, ending):
    job_command = f"sleep 600.{kernel.pid}"
    # After SIGKILL only a job has a monitor to terminate it, so the daemons must exit unaided.
    daemon_command = "sleep 9" if ending == "kill" else job_command
    server.script += [
        bash(job_command, background=True)
        + bash(f"(env -i setsid nohup {daemon_command} &) >/dev/null 2>&1"),
        python(f"import os; os.system('(env -i setsid {daemon_command} &)');"),
        bash(BLOCK_UNTIL_GO),
    ]
    kernel.run_checked(
        "import subprocess\nuser_process = subprocess.Popen(['sleep', '600'])\n%wad 1 task"
    )
    wait_until((working_directory / "began").exists)
    wait_until(lambda: find_processes(job_command))
    if ending == "shutdown":
        kernel.manager.shutdown_kernel()
    elif ending == "kill":  # The Jupyter server does this to an unresponsive kernel.
        kernel.manager.shutdown_kernel(now=True)
    else:
        kernel.run_checked("%wad off" if ending == "off" else "%wad pause\n%wad undo 0")
        assert kernel.evaluate_expression("user_process.poll()") is None
    wait_until(lambda: not find_processes(job_command), timeout=5)


def test_agent_thread_causes_a_warning_and_undo_stops_it_and_reverts_its_writes(
    kernel, server, working_directory
):
    (working_directory / "model.pkl").write_text("user")
    server.script += [
        python(START_WRITER_THREAD),
        bash("until grep -q agent model.pkl; do sleep 0.02; done"),
    ]
    kernel.run_checked("%wad say task\n%wad wait\n%wad undo 0")
    assert "background: true" in server.requests[1].results[0]
    is_alive_expression = "__import__('threading').writer_thread.is_alive()"
    wait_until(lambda: not kernel.evaluate_expression(is_alive_expression), timeout=5)
    assert (working_directory / "model.pkl").read_text() == "user"


def test_timed_out_script_is_killed_while_the_run_continues(kernel, server):
    server.script += [python("%%bash\nsleep 600.41; true", timeout_s=1), bash("sleep 600")]
    kernel.run_checked("%wad 1 task")
    wait_until(lambda: len(server.requests) == 2)
    wait_until(lambda: not find_processes("sleep 600.41"), timeout=5)
