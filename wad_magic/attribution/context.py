"""Whether the running code was started by the agent or by the user.

The answer is a context variable, so asyncio's tasks inherit it. `patches/threads.py` passes it to
threads and thread pools.
"""

import ctypes
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from weakref import WeakSet

AGENT_FILE_PREFIX = "<agent-"
"""The start of the file name under which the agent's Python is compiled."""

AgentPredicate = Callable[[], bool]
"""Returns whether the code of a context counts as the agent's at this moment."""

agent_predicate: ContextVar[AgentPredicate | None] = ContextVar("agent_predicate", default=None)
agent_threads: WeakSet[threading.Thread] = WeakSet()  # They run the agent's own code.
threads_started_by_agent: WeakSet[threading.Thread] = WeakSet()  # Libraries' workers too.
_python_call_running = threading.Event()
_stop_count = 0


def is_agent() -> bool:
    predicate = agent_predicate.get()
    return predicate is not None and predicate()


def is_python_call_running() -> bool:
    """Return whether the main thread is executing the agent's Python."""
    return _python_call_running.is_set()


def is_agent_command(argv: object) -> bool:
    """Return whether a process that starts now with `argv` is the agent's.

    The resource tracker of `multiprocessing` never is, because it also serves the user.
    """
    return is_agent() and "resource_tracker import main" not in str(argv)


def list_live_threads() -> list[threading.Thread]:
    """Return the threads that are running the agent's code."""
    return [thread for thread in threading.enumerate() if thread in agent_threads]


def get_stop_count() -> int:
    """Return how often `stop_threads` was called. A task queued at a lower count must not start."""
    return _stop_count


def stop_threads() -> None:
    """Raise `SystemExit` in each of the agent's threads when it next executes Python."""
    global _stop_count
    _stop_count += 1
    for thread in list_live_threads():
        thread_id = ctypes.c_ulong(thread.ident or 0)
        ctypes.pythonapi.PyThreadState_SetAsyncExc(thread_id, ctypes.py_object(SystemExit))


@contextmanager
def run_as_agent() -> Iterator[None]:
    with agent_predicate.set(lambda: True):
        yield


@contextmanager
def enter_python_call() -> Iterator[None]:
    """Mark the execution of the agent's Python, during which no cell of the user's runs."""
    _python_call_running.set()
    try:
        with run_as_agent():
            yield
    finally:
        _python_call_running.clear()
