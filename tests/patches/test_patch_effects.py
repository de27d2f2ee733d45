"""The effect of each patch that no test of a feature depends on.

The cases of a test share one kernel. Each is named for the target without which it fails.
"""

import re

from tests.support.sandbox import create_external_directory
from tests.support.tool_calls import get_tool_results
from tests.support.waiting import BLOCK_UNTIL_GO, wait_until
from wad_magic.testing import bash, python

TIMEOUT_SECONDS = 20
INTERACTION_SETUP = """\
%pdb on
%env BROWSER=true
import getpass, io, pathlib, sys, webbrowser
sys.stdin = io.StringIO('typed by the user')
page = pathlib.Path('page.html').resolve()
page.write_text('<p>Text</p>');"""
# Each case is the agent's source, and a pattern that its whole result must match.
INTERACTION_CASES = {
    "builtins.input": ("input()", ".*EOFError: Interactive input is unavailable.*"),
    "getpass.getpass": ("getpass.getpass()", ".*EOFError: Interactive input is unavailable.*"),
    "sys.stdin": ("sys.stdin.read()", "''"),
    "shell.system": ("!cat; echo finished", "finished"),
    "webbrowser.open": ("webbrowser.open(page.as_uri());", r"\[A web page is kept .*"),
    "shell._showtraceback": ("get_ipython().run_cell('1 / 0');", ".*ZeroDivisionError.*"),
    # The debugger starts by printing the current frame, as "FILE(1)<module>()".
    "shell.call_pdb": ("get_ipython().run_cell('1 / 0');", r"(?!.*<module>\(\)).*"),
    "sys.stderr.write": ("sys.stderr.write('a'); print('b')", "ab"),
    "sys.__stdout__.write": ("sys.__stdout__.write('a'); print('b')", "ab"),
    "sys.__stderr__.write": ("sys.__stderr__.write('a'); print('b')", "ab"),
}
POOL_SETUP = """\
import multiprocessing as mp, os
from concurrent.futures import ProcessPoolExecutor
from multiprocessing.pool import ThreadPool
thread_pool = ThreadPool(1)
def identity(value): return value"""
REJECTION_PATTERN = ".*workers cannot see what the notebook defines.*"
POOL_CASES = {
    "ThreadPool.apply_async": ("thread_pool.apply(print, ['task'])", "task"),
    "ProcessPoolExecutor.__init__": (
        "with ProcessPoolExecutor(1, mp.get_context('fork')) as executor:\n"
        "    executor.submit(os.system, 'echo worker').result()",
        "(.*\n)?worker",
    ),
    "Pool.apply_async": ("pool = mp.Pool(1); pool.apply_async(identity, [1])", REJECTION_PATTERN),
    "Pool.imap": ("pool.imap(identity, [1])", REJECTION_PATTERN),
    "Pool.imap_unordered": ("pool.imap_unordered(identity, [1])", REJECTION_PATTERN),
}
FORK_SERVER_SETUP = """\
import multiprocessing as mp, multiprocessing.forkserver, os, psutil
def get_server_pid():
    with mp.get_context('forkserver').Pool(1) as pool:
        return pool.apply(os.getppid)"""


def find_failed_cases(kernel, server, cases):
    """Run `cases` as the calls of one turn, and return each unexpected result by its target."""
    server.script += [python(source, timeout_s=TIMEOUT_SECONDS) for source, _ in cases.values()]
    kernel.run_checked("%wad say task\n%wad wait")
    results = dict(zip(cases, get_tool_results(server), strict=True))
    return {
        target: results[target]
        for target, (_, pattern) in cases.items()
        if not re.fullmatch(pattern, results[target], re.DOTALL)
    }


def test_prompts_do_not_block_and_all_streams_reach_the_agent(start_kernel, environment, server):
    environment.pop("PYTHONUNBUFFERED", None)
    kernel = start_kernel()
    kernel.run_checked(INTERACTION_SETUP)
    assert find_failed_cases(kernel, server, INTERACTION_CASES) == {}


def test_pool_tasks_are_attributed_and_checked_for_each_submission_method(kernel, server):
    kernel.run_checked(POOL_SETUP)
    assert find_failed_cases(kernel, server, POOL_CASES) == {}


def test_user_and_agent_have_separate_fork_servers(kernel, server, working_directory):
    kernel.run_checked(FORK_SERVER_SETUP)
    server.script += [
        python(
            "mp.forkserver.ensure_running()\n"
            "existing_pids = [child.pid for child in psutil.Process().children()]\n"
            "agent_server_pid = get_server_pid()"
        ),
        bash(BLOCK_UNTIL_GO),
    ]
    kernel.run_checked("%wad say task")
    wait_until((working_directory / "began").exists)
    user_server_pid = kernel.evaluate_expression("get_server_pid()")
    assert user_server_pid not in kernel.evaluate_expression("existing_pids")
    assert user_server_pid != kernel.evaluate_expression("agent_server_pid")


def test_dbapi2_and_bokeh_write_only_to_permitted_paths(kernel, server):
    kernel.run_checked("import bokeh.io, bokeh.models, os, sqlite3, tempfile")
    with create_external_directory() as directory:
        cases = {
            "sqlite3.dbapi2.connect": (
                f"sqlite3.dbapi2.connect('{directory}/new.db')",
                ".*The sandbox refuses to write.*",
            ),
            "bokeh.io.saving.default_filename": (
                "os.path.dirname(bokeh.io.save(bokeh.models.Div())) == tempfile.gettempdir()",
                "(.*\n)?True",
            ),
        }
        assert find_failed_cases(kernel, server, cases) == {}
        assert list(directory.iterdir()) == []
