"""Execution of the agent's Python calls in a real kernel: semantics, errors and timeouts."""

import time
from functools import partial

from tests.support.crashes import restart_after_crash
from tests.support.processes import find_processes
from tests.support.tool_calls import run_python_call
from tests.support.waiting import wait_until
from wad_magic.testing import bash, python

TIMEOUT_SECONDS = 0.75
DEFINE_RETRY_FOREVER = """\
def retry_forever(function):
    while True:
        try: function()
        except: continue"""
BLOCKING_STATEMENTS = [
    "time.sleep(600)",
    "while True: pass",
    "await asyncio.sleep(600)",
    "!sleep 600.19",
    "os.system('exec sleep 600.19')",
    "async def spin():\n    while True: pass\nawait asyncio.gather(spin())",
    "while True:\n    try: time.sleep(9)\n    except: pass",
    "retry_forever(lambda: retry_forever(lambda: time.sleep(9)))",
    "get_ipython().run_cell_magic('bash', '', 'sleep 600.19; true')",
    "__import__('subprocess').run('setsid sleep 600.19 & wait', shell=True)",
]
AWAITING_USER_CELL = """\
%wad say go
while not os.path.exists('go'):
    await asyncio.sleep(0.02)
order.append('user')"""


def test_call_runs_like_a_cell_but_is_absent_from_the_users_history(kernel, server):
    run_call = partial(run_python_call, kernel, server)
    kernel.run_checked(
        "import sqlite3, threading, asyncio, sys, os\ndb = sqlite3.connect(':memory:')\n7"
    )
    assert run_call("print('a'); print('b', file=sys.stderr); x = 5; x + 1") == "a\nb\n6"
    main_thread_query = "threading.current_thread().name, db.execute('select 1').fetchone()"
    assert run_call(main_thread_query) == "('MainThread', (1,))"
    assert run_call("await asyncio.sleep(0.01)\n'woke'") == "'woke'"
    assert run_call("!echo shell\n%precision 2").startswith("shell\n")
    assert run_call("%%bash\necho cell magic") == "cell magic"
    assert run_call("os.system('echo from a child');") == "from a child"
    assert run_call("import ctypes; ctypes.CDLL(None).puts(b'from C');") == "from C"
    assert run_call("from IPython.display import Markdown\ndisplay(Markdown('**hi**'))") == "**hi**"
    assert "Return the number of items" in run_call("len?")
    assert run_call("x = 6") == "(no output)"

    assert kernel.evaluate_expression("x") == 6
    assert kernel.evaluate_expression("_") == 7
    assert kernel.evaluate_expression("list(Out)") == [2]
    assert kernel.evaluate_expression("any('x = 6' in cell for cell in In)") is False
    for message in kernel.messages:
        if message["msg_type"] == "stream":
            assert "from" not in message["content"]["text"]


def test_errors_are_returned_as_text_and_the_kernel_survives(kernel, server):
    run_call = partial(run_python_call, kernel, server)
    traceback = run_call("def f():\n    return 1 / 0\nf()")
    assert "return 1 / 0" in traceback
    assert traceback.endswith("ZeroDivisionError: division by zero")
    assert "wad_magic" not in traceback
    assert "SyntaxError" in run_call("def")
    assert "ZeroDivisionError" in run_call("%time 1 / 0")
    assert "EOFError" in run_call("input('Go on?')")
    assert "SystemExit" in run_call("exit()")
    assert "KeyboardInterrupt" in run_call("raise KeyboardInterrupt")
    assert "is for the user" in run_call("%wad rule add mine")
    assert run_call("print('\\ud800')") == "?"
    assert kernel.evaluate_expression("1 + 1") == 2
    assert "error" not in [message["msg_type"] for message in kernel.messages]


def test_timeout_returns_partial_output_and_skips_the_remaining_code(kernel, server):
    # The first plot is slow, so draw it before any timeout applies.
    kernel.run_checked("import asyncio, os, time, matplotlib.pyplot as plt\nplt.plot();")
    kernel.run_checked(DEFINE_RETRY_FOREVER)
    for statement in BLOCKING_STATEMENTS:
        source = f"print('so far'); plt.plot([1, 2])\n{statement}\nlate = 1"
        result = run_python_call(kernel, server, source, timeout_s=TIMEOUT_SECONDS)
        assert result.startswith("so far"), statement
        assert f"Timed out after {TIMEOUT_SECONDS} s.]" in result, statement
        assert result.endswith("[image]"), statement
        assert kernel.evaluate_expression("'late' in globals()") is False, statement
        wait_until(lambda: not find_processes("sleep 600.19"), timeout=5)


def test_call_waits_for_an_awaiting_user_cell_without_timing_out(kernel, server, working_directory):
    server.script.append(python("order.append('agent')", timeout_s=0.5))
    kernel.run_checked("import asyncio, os\norder = []")
    request = kernel.send_cell(AWAITING_USER_CELL)
    wait_until(lambda: server.requests)
    time.sleep(1)  # Keep the call queued for longer than its `timeout_s`.
    (working_directory / "go").touch()
    assert not kernel.collect_result(request).error
    kernel.wait_for_state("idle")
    assert kernel.evaluate_expression("order") == ["user", "agent"]


def test_user_can_shut_down_the_kernel_during_a_call(kernel, server, working_directory):
    server.script.append(python("import time; open('began', 'w'); time.sleep(600)"))
    kernel.run_checked("%wad 1 task")
    wait_until((working_directory / "began").exists)
    assert kernel.client.shutdown(reply=True, timeout=30)["content"]["status"] == "ok"


def test_call_can_restart_the_kernel_after_its_child_processes_are_killed(kernel, server):
    server.script += [
        python("import psutil; x = 1; [p.kill() for p in psutil.Process().children()];"),
        python("x = 2; get_ipython().kernel.do_shutdown(True)"),
        python("x"),
        bash("sleep 600"),
    ]
    kernel.run_checked("%wad 1 task")
    restart_after_crash(kernel)
    wait_until(lambda: len(server.requests) == 4)
    assert "is restarting" in server.requests[2].results[0]
    assert server.requests[3].results == ["2"]
