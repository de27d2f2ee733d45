"""Passing the agent's context to the threads that it starts and to its thread pool tasks."""

import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from multiprocessing.pool import Pool, ThreadPool
from typing import Any

from wad_magic.attribution import context
from wad_magic.attribution.context import AgentPredicate, agent_predicate
from wad_magic.patches.wrapper import wrap_function


@contextmanager
def patch_threads() -> Iterator[None]:
    with (
        wrap_function(threading.Thread, "start", _start_thread),
        wrap_function(ThreadPoolExecutor, "submit", _submit_task),
        wrap_function(ThreadPool, "apply_async", _apply_task),
        wrap_function(ThreadPool, "_guarded_task_generation", _generate_tasks),
    ):
        yield


def _start_thread(original: Callable[..., None], thread: threading.Thread) -> None:
    """Start `thread`, in the agent's context if the agent is the caller."""
    predicate = agent_predicate.get()
    if predicate and predicate():
        context.threads_started_by_agent.add(thread)
        caller_file = sys._getframe(2).f_code.co_filename  # Frame 1 is in `wrap_function`.
        is_library_worker = thread.daemon or "/lib/python" in caller_file
        if caller_file.startswith(context.AGENT_FILE_PREFIX) or not is_library_worker:
            context.agent_threads.add(thread)
        elif thread.daemon and not _is_worker_supervisor(thread):
            # A library's worker may serve the user next, so it is the agent's only temporarily.
            predicate = partial(_is_serving_agent, predicate, threading.current_thread())
        _set_thread_predicate(thread, predicate)
    original(thread)


def _set_thread_predicate(thread: threading.Thread, predicate: AgentPredicate) -> None:
    original_run = thread.run

    def run_with_predicate() -> None:
        del vars(thread)["run"]
        # It is never reset, so that an uncaught exception is reported to the agent too.
        agent_predicate.set(predicate)
        original_run()

    vars(thread)["run"] = run_with_predicate


def _is_worker_supervisor(thread: threading.Thread) -> bool:
    """Return whether `thread` respawns a pool's workers, which are confined between calls too."""
    return bool(vars(thread).get("_target") == Pool._handle_workers)  # type: ignore[attr-defined]


def _is_serving_agent(predicate: AgentPredicate, parent: threading.Thread) -> bool:
    """Return whether a library's worker, which `parent` started, now works for the agent."""
    has_background_parent = parent is not threading.main_thread() and parent.is_alive()
    return context.is_python_call_running() or (has_background_parent and predicate())


def _submit_task(
    original: Callable[..., Any], pool: ThreadPoolExecutor, task: Any, /, *args: Any, **kwargs: Any
) -> Any:
    """Submit `task` in the caller's context. A worker that starts for it gets no context."""
    task = _bind_context(task)
    with agent_predicate.set(None):
        return original(pool, task, *args, **kwargs)


def _apply_task(
    original: Callable[..., Any], pool: ThreadPool, func: Any, *args: Any, **kwargs: Any
) -> Any:
    return original(pool, _bind_context(func), *args, **kwargs)


def _generate_tasks(
    original: Callable[..., Any], pool: ThreadPool, job: int, task: Any, items: Any
) -> Any:
    return original(pool, job, _bind_context(task), items)


def _bind_context(task: Callable[..., Any]) -> Callable[..., Any]:
    """Return `task`, wrapped to run as the agent if the agent is the caller."""
    if context.is_agent():
        return partial(_run_agent_task, context.get_stop_count(), task)
    return task


def _run_agent_task(stop_count: int, task: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Run `task` as the agent, unless the agent's threads were stopped since it was queued."""
    if stop_count != context.get_stop_count():
        raise SystemExit
    thread = threading.current_thread()
    context.agent_threads.add(thread)
    try:
        with context.run_as_agent():
            return task(*args, **kwargs)
    finally:
        context.agent_threads.discard(thread)
