"""`%wad wait` without a front end: under papermill, `ipython -c` and a bare kernel client."""

import subprocess
import sys

import nbformat
import pytest

from wad_magic.testing import error, python

CELLS = ["%load_ext wad_magic", "%wad 3s task", "%wad wait", "print('x is', x)"]
START_USER_TASK = """
import asyncio
released = asyncio.Event()
async def compute():
    await released.wait()
    return await asyncio.sleep(0.05, 42)
job = asyncio.ensure_future(compute())
"""


@pytest.fixture(params=["papermill", "ipython"])
def headless(request, working_directory):
    """The arguments after `python -m` that execute `CELLS` without a front end."""
    if request.param == "ipython":
        return ["IPython", "-c", "\n".join(CELLS)]
    kernel_spec = {"name": "python3", "display_name": "Python", "language": "python"}
    notebook = nbformat.v4.new_notebook(metadata={"kernelspec": kernel_spec})
    notebook.cells = [nbformat.v4.new_code_cell(source) for source in CELLS]
    nbformat.write(notebook, working_directory / "in.ipynb")
    return ["papermill", "in.ipynb", "out.ipynb", "--log-output"]


def run_module(arguments, working_directory, environment):
    """Run `python -m` with `arguments`, and capture stdout and stderr together."""
    return subprocess.run(
        [sys.executable, "-m", *arguments],
        cwd=working_directory,
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def test_wait_executes_agent_calls_and_prints_progress(
    headless, server, working_directory, environment
):
    server.script.append(python("import asyncio\nawait asyncio.sleep(0.1)\nx = 42"))
    process = run_module(headless, working_directory, environment)
    assert process.returncode == 0, process.stdout
    assert "⏱ 0:00:0" in process.stdout
    assert "Reached its deadline" in process.stdout
    assert "x is 42" in process.stdout


def test_failed_run_gives_a_nonzero_exit_code(headless, server, working_directory, environment):
    server.default = error(401, "invalid x-api-key")
    process = run_module(headless, working_directory, environment)
    assert process.returncode != 0
    assert "invalid x-api-key" in process.stdout


def test_agent_can_await_a_pending_user_task_during_wait(kernel, server):
    server.script.append(python("released.set()\nx = await job"))
    kernel.run_checked(START_USER_TASK)
    kernel.run_checked("%wad say go\n%wad wait")
    assert kernel.evaluate_expression("x") == 42
