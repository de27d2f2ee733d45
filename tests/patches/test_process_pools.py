"""The agent's multiprocessing neither hangs nor outlives its call or its run."""

import pytest

from tests.support.waiting import wait_until
from wad_magic.testing import call, python

MAP_NOTEBOOK_FUNCTION = """\
import multiprocessing as mp
def identity(x): return x
with mp.Pool(1) as pool:
    pool.map(identity, [1])"""
RUN_SLEEPING_CHILD_TEMPLATE = """\
import multiprocessing as mp, time
child = mp.Process(target=time.sleep, args=[{seconds}])
child.start()
child.join()"""


@pytest.mark.parametrize("background", [False, True])
def test_pool_rejects_a_notebook_function_immediately(kernel, server, background):
    server.script += [
        python(MAP_NOTEBOOK_FUNCTION, background=background),
        call("jobs", action="wait"),
    ]
    kernel.run_checked("%wad say task\n%wad wait")
    assert "Use joblib.Parallel" in str([request.results for request in server.requests])


def test_timeout_kills_the_child_of_an_earlier_calls_fork_server(kernel, server):
    server.script += [
        python(RUN_SLEEPING_CHILD_TEMPLATE.format(seconds=0)),
        python(RUN_SLEEPING_CHILD_TEMPLATE.format(seconds=600), timeout_s=1),
        python("child.join(20); child.is_alive()"),
    ]
    kernel.run_checked("%wad say task\n%wad wait")
    assert server.requests[3].results == ["False"]


def test_unclosed_pool_is_terminated_when_the_run_ends(kernel, server):
    server.script.append(
        python("import multiprocessing as mp\npool = mp.Pool(1)\npool.map(abs, [-1])")
    )
    kernel.run_checked("%wad say task\n%wad wait")
    assert server.requests[1].results == ["[1]"]
    wait_until(lambda: kernel.evaluate_expression("len(mp.active_children())") == 0)
    assert "Pool not running" in kernel.run_cell("pool.terminate(); pool.map(abs, [1])").error


def test_patched_function_can_be_sent_to_the_users_pool(kernel):
    kernel.run_checked("%wad 1 task\nimport multiprocessing as mp, os")
    assert kernel.evaluate_expression("(pool := mp.Pool(1)).map(os.system, ['exit 0'])") == [0]
