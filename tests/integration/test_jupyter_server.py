"""A real Jupyter server with no browser open: crashes, the idle culler and renames."""

import os
import shutil
import signal
import time
from contextlib import ExitStack, closing

import pytest

from tests.support.jupyter_server import JupyterServer
from tests.support.processes import find_processes
from tests.support.waiting import wait_until
from wad_magic.testing import bash

CULL_TIMEOUT_SECONDS = 8  # Four times the interval of the heartbeat that a run sends.


@pytest.fixture
def start_server(working_directory, environment):
    """Return a function that starts a `JupyterServer` with the given arguments."""
    with ExitStack() as stack:

        def start_server(*arguments):
            jupyter = JupyterServer(working_directory, environment, *arguments)
            return stack.enter_context(closing(jupyter))

        yield start_server


def rename_open_notebook(jupyter, session, old_name, new_name):
    jupyter.call_api("PATCH", f"contents/{old_name}", {"path": new_name})
    jupyter.call_api("PATCH", f"sessions/{session['id']}", {"path": new_name, "name": new_name})


def run_in_new_session(jupyter, name, code="%wad rules"):
    """Open the notebook `name`, run `code`, shut its kernel down and return the output."""
    session = jupyter.open_notebook(name)
    output = jupyter.run_code(session, code)
    jupyter.call_api("DELETE", f"sessions/{session['id']}")
    return output


def test_run_resumes_after_a_kill_and_pauses_after_a_restart(start_server, server):
    jupyter = start_server()
    session = jupyter.open_notebook("book.ipynb")
    server.default = bash("sleep 600.41")
    output = jupyter.run_code(session, "%wad 1 task\nimport os; print(os.getpid())")
    wait_until(lambda: find_processes("sleep 600.41"))

    os.kill(int(output.split()[-1]), signal.SIGKILL)
    wait_until(lambda: len(server.requests) > 1)
    assert "kernel died" in server.requests[1].results[0]

    jupyter.call_api("POST", f"kernels/{session['kernel']['id']}/restart", {})
    assert "State: paused" in jupyter.run_code(session, "%wad")
    assert len(server.requests) == 2
    assert not find_processes("sleep 600.41")


def test_culler_stops_an_idle_kernel_and_keeps_one_with_a_run(start_server, server):
    jupyter = start_server(
        f"--MappingKernelManager.cull_idle_timeout={CULL_TIMEOUT_SECONDS}",
        "--MappingKernelManager.cull_interval=1",
    )
    server.default = bash("sleep 600")
    working_session = jupyter.open_notebook("working.ipynb")
    jupyter.run_code(working_session, "%wad 1 task")
    jupyter.run_code(jupyter.open_notebook("idle.ipynb"), "")

    wait_until(lambda: len(jupyter.call_api("GET", "kernels")) < 2)
    time.sleep(3)  # The run's kernel must also outlast the culler's next passes.
    kernel_ids = [kernel["id"] for kernel in jupyter.call_api("GET", "kernels")]
    assert kernel_ids == [working_session["kernel"]["id"]]


def test_state_follows_a_notebook_that_is_renamed_while_open(start_server):
    jupyter = start_server()
    first_session = jupyter.open_notebook("Untitled.ipynb")
    jupyter.run_code(first_session, "%wad rule add First")
    rename_open_notebook(jupyter, first_session, "Untitled.ipynb", "first.ipynb")

    second_session = jupyter.open_notebook("Untitled.ipynb")
    assert "No rules" in jupyter.run_code(second_session, "%wad rules\n%wad rule add Second")
    rename_open_notebook(jupyter, second_session, "Untitled.ipynb", "second.ipynb")

    for session in (first_session, second_session):
        jupyter.call_api("DELETE", f"sessions/{session['id']}")
    assert "1. First" in jupyter.run_code(jupyter.open_notebook("first.ipynb"), "%wad rules")
    assert "1. Second" in jupyter.run_code(jupyter.open_notebook("second.ipynb"), "%wad rules")
    assert "No rules" in jupyter.run_code(jupyter.open_notebook("Untitled.ipynb"), "%wad rules")


def test_state_follows_the_file_of_a_closed_notebook_and_not_its_name(
    start_server, working_directory
):
    jupyter = start_server()
    untitled_path = working_directory / "Untitled.ipynb"
    named_path = working_directory / "named.ipynb"
    jupyter.write_notebook("Untitled.ipynb", "x = 1")
    run_in_new_session(jupyter, "Untitled.ipynb", "%wad rule add First")

    untitled_path.rename(named_path)
    shutil.copy(named_path, working_directory / "copy.ipynb")
    jupyter.write_notebook("Untitled.ipynb", "x = 1")
    output = run_in_new_session(jupyter, "Untitled.ipynb", "%wad rules\n%wad rule add Second")
    assert "No rules" in output
    assert "No rules" in run_in_new_session(jupyter, "copy.ipynb")
    assert "1. First" in run_in_new_session(jupyter, "named.ipynb")
    assert "1. Second" in run_in_new_session(jupyter, "Untitled.ipynb")

    untitled_path.unlink()
    assert "No rules" in run_in_new_session(jupyter, "Untitled.ipynb")

    named_path.rename(working_directory / "moved.ipynb")
    shutil.copy(working_directory / "moved.ipynb", named_path)
    assert "No rules" in run_in_new_session(jupyter, "named.ipynb")
    assert "1. First" in run_in_new_session(jupyter, "moved.ipynb")
