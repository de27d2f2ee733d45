"""Noticing when the user's code runs in the kernel, so that what it changes counts as theirs."""

import asyncio
import sys
import threading
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any

from IPython.core.interactiveshell import ExecutionInfo

from wad_magic.attribution import context
from wad_magic.attribution.user_threads import (
    ThreadCounters,
    find_named_variables,
    find_reachable_names,
    is_user_code,
    list_user_threads,
)
from wad_magic.journal.events import Author
from wad_magic.kernel.namespace import strip_wad_commands
from wad_magic.kernel.python_call import current_call


class UserCodeTracker:
    """Follows cells, widget callbacks, threads and tasks. A `%wad` command is not user code."""

    def __init__(self, namespace: dict[str, Any]) -> None:
        self.before_hooks: list[Callable[[], None]] = []  # Called on the main thread.
        self.overlap_hooks: list[Callable[[], None]] = []  # It may run inside the agent's call.
        self._namespace = namespace
        self._yield_handle: asyncio.Handle | None = None
        self._has_code = False  # Of the running cell.
        self._ends_in_command = False
        self._callback_codes: set[CodeType] = set()  # Run since the agent's last call began.
        self._previous_profilers: dict[int, Any] = {}
        self._run_times = ThreadCounters.from_run_time([])
        self._reachable_names: dict[threading.Thread, set[str]] = {}

    def begin_cell(self, info: ExecutionInfo) -> None:
        if not current_call.get():  # The agent's %%capture runs a cell too.
            cell = (info.raw_cell or "").strip()
            self._has_code = bool(strip_wad_commands(cell))
            self._ends_in_command = not strip_wad_commands(cell.rpartition("\n")[2])
            self.resume_cell()

    def resume_cell(self) -> None:
        if self._has_code:
            self.call_before_hooks()

    def end_cell(self) -> None:
        if not current_call.get():
            self._has_code = False

    def begin_command(self) -> None:
        if self._ends_in_command:
            self.end_cell()

    def call_before_hooks(self) -> None:
        for hook in self.before_hooks:
            hook()

    def begin_callback(self) -> None:
        """Note the code of a widget's callback, which the agent's Python may run beside."""

        def record_code(frame: FrameType, event: str, _: object) -> None:
            if event == "call" and frame.f_globals is self._namespace:
                self._callback_codes.add(frame.f_code)

        self._record_overlap([])
        self._previous_profilers.setdefault(threading.get_ident(), sys.getprofile())
        sys.setprofile(record_code)

    def end_callback(self) -> None:
        if threading.get_ident() in self._previous_profilers:
            sys.setprofile(self._previous_profilers.pop(threading.get_ident()))

    def find_background_authors(self) -> set[Author]:
        """Return who has a thread or a task that could change a variable at any time.

        A thread of the user's that shows no way to any variable counts as "unknown".
        """
        authors: set[Author] = set()
        if context.list_live_threads() or any(map(_is_agent_task, _list_tasks())):
            authors.add("agent")
        for thread in list_user_threads():
            names = find_reachable_names(thread, self._namespace)
            authors.add("user" if names & self._namespace.keys() else "unknown")
        if _list_user_task_codes():
            authors.add("user")
        return authors

    def begin_agent_call(self) -> None:
        self._callback_codes.clear()
        if codes := _list_user_task_codes():  # They run only if the agent's code awaits.
            self._yield_handle = asyncio.get_running_loop().call_soon(self._record_overlap, codes)
        threads = list_user_threads()
        self._run_times = ThreadCounters.from_run_time(threads)
        self._reachable_names = {
            thread: find_reachable_names(thread, self._namespace) for thread in threads
        }

    def end_agent_call(self) -> None:
        if self._yield_handle:
            self._yield_handle.cancel()

    def find_contested_names(self) -> set[str]:
        """Return the variables that the user's code may have changed during the agent's call."""
        names = find_named_variables(list(self._callback_codes), self._namespace)
        for thread in self._run_times.find_advanced_threads(list_user_threads()):
            names |= self._reachable_names.get(thread, set())
            names |= find_reachable_names(thread, self._namespace)
        return names

    def _record_overlap(self, codes: list[CodeType]) -> None:
        self._callback_codes.update(codes)
        for hook in self.overlap_hooks:
            hook()


def _list_tasks() -> set[asyncio.Task[Any]]:
    loop = asyncio._get_running_loop()
    return asyncio.all_tasks(loop) if loop else set()


def _is_agent_task(task: asyncio.Task[Any]) -> bool:
    return task.get_context().get(current_call) is not None


def _list_user_task_codes() -> list[CodeType]:
    tasks = (task for task in _list_tasks() if not _is_agent_task(task))
    codes = (getattr(task.get_coro(), "cr_code", None) for task in tasks)
    return [code for code in codes if code and is_user_code(code)]
