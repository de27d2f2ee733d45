"""One call of the agent's Python on the main thread, and how it is aborted."""

import asyncio
import sys
import traceback
import weakref
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from types import FrameType
from typing import Any

from wad_magic.attribution.context import AGENT_FILE_PREFIX

# The first interrupt only raises `Aborted`. Later ones also break out of exception handlers, at
# first not out of those of libraries, which may have locks to release.
_TRACE_FROM_INTERRUPT_COUNT = 2
_TRACE_LIBRARIES_FROM_INTERRUPT_COUNT = 4

current_call: ContextVar[PythonCall | None] = ContextVar("current_call", default=None)
"""The call whose code is running. The asyncio tasks that it starts inherit it."""


class CallAborted(BaseException):
    """Ends a call. `!command` and many training loops would swallow a `KeyboardInterrupt`."""


class PythonCall:
    """The state that the main thread shares with the run's thread, which waits for the call."""

    def __init__(
        self, work: Callable[[PythonCall], Awaitable[object]], on_abort: Callable[[], object]
    ) -> None:
        """`work` executes the call. During an abort, `on_abort` is called until the call ends."""
        self.run_code = work
        self.started: Future[None] = Future()
        self.done: Future[object] = Future()
        self.is_aborted = False
        self.on_abort = on_abort
        self._task: asyncio.Task[Any] | None = None
        self._interrupt_count = 0

    @property
    def is_being_aborted(self) -> bool:
        return self.is_aborted and self._task is not None

    @contextmanager
    def allow_interrupts(self) -> Iterator[None]:
        """Let `interrupt` abort the body. The cleanup around it is never interrupted."""
        original_tracer = sys.gettrace()
        self._task = asyncio.current_task()
        try:
            if self.is_aborted:
                raise CallAborted
            yield
        finally:
            self._task = None
            if self._interrupt_count >= _TRACE_FROM_INTERRUPT_COUNT:
                sys.settrace(original_tracer)

    def interrupt_code(self, frame: FrameType | None) -> None:
        """Stop the code of an aborted call. A signal handler calls this with its `frame`."""
        if not (self.is_aborted and self._task):
            return
        if current_call.get() is not self:
            # The call is awaiting, so an exception would be raised in the event loop instead.
            self._task.get_loop().call_soon_threadsafe(self._cancel_task)
            return
        self._interrupt_count += 1
        if self._interrupt_count >= _TRACE_FROM_INTERRUPT_COUNT:
            include_libraries = self._interrupt_count >= _TRACE_LIBRARIES_FROM_INTERRUPT_COUNT
            _install_abort_tracers(self, frame, include_libraries)
        raise CallAborted

    def _cancel_task(self) -> None:
        if self._task:
            self._task.cancel()


def _install_abort_tracers(
    call: PythonCall, frame: FrameType | None, include_libraries: bool
) -> None:
    """Raise `Aborted` again in each handler that catches it, from `frame` to the agent's code."""
    frames = [caller for caller, _ in traceback.walk_stack(frame)]
    while frames and not frames[-1].f_code.co_filename.startswith(AGENT_FILE_PREFIX):
        frames.pop()
    sys.settrace(_ignore_trace_event)
    for caller in frames:
        if include_libraries or "/lib/python" not in caller.f_code.co_filename:
            # When a tracer raises, Python disables tracing and releases the tracer. The finalizer
            # of this frame's own tracer object then enables tracing again for the outer frames.
            tracer = partial(_abort_at_next_line)
            caller.f_trace = tracer
            weakref.finalize(tracer, _resume_tracing, call)


def _resume_tracing(call: PythonCall) -> None:
    if call.is_being_aborted and current_call.get() is call:
        sys.settrace(_ignore_trace_event)


def _ignore_trace_event(*_: object) -> None:
    """Do nothing. Python calls the tracers of frames only while a global one is set."""


def _abort_at_next_line(frame: FrameType, event: str, _: object) -> Any:
    if event == "line" and isinstance(sys.exception(), CallAborted):
        raise CallAborted
    return frame.f_trace
