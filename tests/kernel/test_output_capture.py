"""The agent's text output goes to its tool results, and the user's goes to the notebook."""

from functools import partial

import pytest

from tests.support.tool_calls import run_python_call
from tests.support.waiting import BLOCK_UNTIL_GO, wait_until
from wad_magic.testing import bash, python

DEFINE_PRINTER_THREAD = """\
import logging, queue, threading
logging.basicConfig()
def start_printer(text):
    requests = queue.Queue()
    def serve_requests():
        while requests.get():
            print(text)
            requests.task_done()
    threading.Thread(target=serve_requests, daemon=True).start()
    return lambda: (requests.put(True), requests.join())
"""
PRINT_IN_FORKED_CHILD = """\
from multiprocessing import get_context
child = get_context('fork').Process(target=print, args=['kid'])
child.start()
child.join()"""
DEFINE_POOLS = """
import asyncio, joblib, logging, logging.handlers, os, queue, subprocess, sys, threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing.pool import ThreadPool
executor = ThreadPoolExecutor(1)
thread_pool = ThreadPool(1)
records = queue.Queue()
logger = logging.getLogger('queued')
logger.addHandler(logging.handlers.QueueHandler(records))
logging.handlers.QueueListener(records, logging.StreamHandler(sys.stdout)).start()
def print_in_pools(author):
    executor.submit(print, author + '1').result()
    thread_pool.map(print, [author + '2'])
    logger.warning(author + '3')
    records.join()
    joblib.Parallel(2)([joblib.delayed(print)(author + '4')])
"""
DEFINE_DEFERRED_PRINT = """
import matplotlib.pyplot as plt
released = threading.Semaphore(0)
finished = threading.Semaphore(0)
def print_when_released(author):
    released.acquire()
    executor.submit(print, author + '1').result()
    subprocess.run(['echo', author + '2'])
    if author == 'agent':
        plt.plot([1])
    finished.release()"""
RELEASE_DEFERRED_PRINT = "released.release(); finished.acquire();"


def join_stream_text(kernel):
    streams = [message for message in kernel.messages if message["msg_type"] == "stream"]
    return "".join(message["content"]["text"] for message in streams)


def test_thread_output_goes_to_the_author_of_the_thread(kernel, server):
    run_call = partial(run_python_call, kernel, server)
    kernel.run_checked(DEFINE_PRINTER_THREAD)
    for _ in range(2):
        kernel.run_checked("print_as_user = start_printer('users thread')")
        result = run_call(
            "logging.warning('agents log')\n"
            "print_as_agent = start_printer('agents thread')\n"
            "print_as_agent(); print_as_user();"
        )
        assert result.endswith("WARNING:root:agents log\nagents thread")
        assert "users" not in result
        assert run_call("print_as_agent(); print_as_user();") == "agents thread"
        assert kernel.run_checked("print('users cell')") == "users cell\n"
    kernel.run_checked("pass")
    notebook_output = join_stream_text(kernel)
    assert "users thread" in notebook_output
    assert "agents" not in notebook_output


def test_forked_child_output_is_captured(kernel, server):
    assert run_python_call(kernel, server, PRINT_IN_FORKED_CHILD).endswith("kid")


def test_long_output_is_truncated_and_repeated_lines_are_collapsed(kernel, server):
    run_call = partial(run_python_call, kernel, server)
    result = run_call("print('head')\nfor _ in range(50): print('x' * 100_000)\nprint('tail')")
    assert result.startswith("head")
    assert result.endswith("tail")
    assert len(result) < 21_000
    warning = "A library warns of the same thing again"
    result = run_call(f"for _ in range(99): print({warning!r})")
    assert result == f"{warning}\n[That line, 98 more times]"
    assert run_call("for n in range(30_000): print(f'\\r{n}', end='')") == "29999"


@pytest.mark.parametrize("is_user_first", [True, False])
def test_pool_output_goes_to_the_author_of_the_task(kernel, server, is_user_first):
    user_source = "print_in_pools('user'); await asyncio.to_thread(print, 'user5')"
    agent_source = user_source.replace("user", "agent")
    kernel.run_checked(DEFINE_POOLS + user_source if is_user_first else DEFINE_POOLS)
    result = run_python_call(kernel, server, agent_source)
    assert result.split() == ["agent1", "agent2", "agent3", "agent4", "agent5"]
    kernel.messages.clear()
    kernel.run_checked(user_source)
    assert {"user1", "user2", "user5"} <= set(join_stream_text(kernel).split())
    assert run_python_call(kernel, server, "pass") == "(no output)"


def test_thread_output_stays_separate_while_the_other_author_runs_code(
    kernel, server, working_directory
):
    kernel.run_checked(DEFINE_POOLS + DEFINE_DEFERRED_PRINT)
    server.script += [
        python("threading.Thread(target=print_when_released, args=['agent']).start()"),
        bash(BLOCK_UNTIL_GO),
        python("pass"),
    ]
    kernel.run_checked("%wad say task")
    wait_until((working_directory / "began").exists)
    cell_result = kernel.run_cell(RELEASE_DEFERRED_PRINT)
    assert cell_result.stdout == ""
    assert cell_result.displays == []
    (working_directory / "go").touch()
    kernel.wait_for_state("idle")
    assert server.requests[3].results[0].split() == ["agent1", "agent2", "[image]"]

    kernel.run_checked("threading.Thread(target=print_when_released, args=['user']).start()")
    assert run_python_call(kernel, server, RELEASE_DEFERRED_PRINT) == "(no output)"


def test_agents_stdout_redirection_does_not_affect_the_user(kernel, server, working_directory):
    run_call = partial(run_python_call, kernel, server)
    run_call("import sys\noriginal_stdout = sys.stdout\nsys.stdout = open('log', 'w', 1)")
    assert run_call("print('filed')") == "(no output)"
    assert kernel.run_checked("print('mine')") == "mine\n"
    assert run_call("sys.stdout = original_stdout; print('back')") == "back"
    assert (working_directory / "log").read_text() == "filed\n"
