"""Running calls on the main thread, between the user's cells, with timeouts that work."""

import asyncio
import contextvars
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import AbstractAsyncContextManager, contextmanager, nullcontext, suppress
from types import FrameType

from IPython.core.interactiveshell import ExecutionInfo, InteractiveShell

from wad_magic.journal.runtime_status import RuntimeStatus
from wad_magic.kernel import ipykernel_adapter
from wad_magic.kernel.pickle_timeout import ABORT_SIGNAL, PickleTimeout, send_abort_signal
from wad_magic.kernel.python_call import PythonCall, current_call
from wad_magic.kernel.task_queue import TaskQueue
from wad_magic.kernel.user_code import UserCodeTracker
from wad_magic.util.loggers import get_logger

_POLL_INTERVAL_SECONDS = 0.05
_SIGNAL_INTERVAL_SECONDS = 0.4
_TIMEOUT_GRACE_SECONDS = 10.0
_CANCEL_GRACE_SECONDS = 0.6
_logger = get_logger(__name__)


@contextmanager
def _set_signal_handler(
    number: int, handler: Callable[[int, FrameType | None], None]
) -> Iterator[None]:
    previous_handler = signal.signal(number, handler)
    try:
        yield
    finally:
        signal.signal(number, previous_handler or signal.SIG_DFL)


class KernelScheduler:
    """A queue of calls that the main thread serves whenever the user's cells leave it free."""

    def __init__(
        self,
        shell: InteractiveShell,
        runtime_status: RuntimeStatus,
        on_interrupt: Callable[[], None],
    ) -> None:
        self.active_call: PythonCall | None = None
        self.is_cell_running = ipykernel_adapter.is_inside_cell()
        self.user_code = UserCodeTracker(shell.user_ns)
        self.pickle_timeout = PickleTimeout()
        self.waiting_loop: asyncio.AbstractEventLoop | None = None  # Set inside `%wad wait`.
        # Each hook may still print to the user, and postpones the call by returning True.
        self.before_call_hooks: list[Callable[[], bool | None]] = []
        self.after_call_hooks: list[Callable[[], None]] = []
        self.after_interrupt_hooks: list[Callable[[], None]] = []
        self._shell = shell
        self._runtime_status = runtime_status
        self._on_interrupt = on_interrupt
        self._task_queue = TaskQueue()
        self._pending_calls: deque[PythonCall] = deque()
        self._tasks: set[asyncio.Task[None]] = set()

    @contextmanager
    def register_hooks(self) -> Iterator[None]:
        with (
            _set_signal_handler(ABORT_SIGNAL, self._handle_abort_signal),
            ipykernel_adapter.handle_idle_interrupts(self._shell, self._handle_sigint),
            ipykernel_adapter.register_callback(
                self._shell, "pre_run_cell", self._handle_cell_start
            ),
            ipykernel_adapter.register_callback(
                self._shell, "pre_execute", self._handle_comm_message
            ),
            ipykernel_adapter.register_callback(
                self._shell, "post_execute", self._handle_execution_end
            ),
        ):
            yield

    async def run_call(
        self, call: PythonCall, timeout: float, on_start: Callable[[], None]
    ) -> object:
        """Queue `call` from the run's thread, and return its value.

        Raises `TimeoutError` if it is still running `timeout` seconds after it started.
        """
        started = asyncio.wrap_future(call.started)
        done = asyncio.wrap_future(call.done)
        self._pending_calls.append(call)
        try:
            while not started.done():
                self._schedule_next_call()
                await asyncio.wait([started], timeout=_POLL_INTERVAL_SECONDS)
            on_start()
            await asyncio.wait([done], timeout=timeout)
            if done.done():
                return done.result()
            await self._abort_call(call, _TIMEOUT_GRACE_SECONDS)
            raise TimeoutError
        except asyncio.CancelledError:
            if not call.done.cancel():
                await self._abort_call(call, _CANCEL_GRACE_SECONDS)
            raise

    async def run_task[T](self, task: Callable[[], T]) -> T:
        """Queue `task` from the run's thread, and return its result once it has run."""
        done = asyncio.wrap_future(self._task_queue.add_task(task))
        try:
            while not done.done():
                self._schedule_tasks()
                await asyncio.wait([done], timeout=_POLL_INTERVAL_SECONDS)
            return done.result()
        finally:
            done.cancel()

    def run_before_exit(self, task: Callable[[], None]) -> None:
        """Schedule `task` as a shutdown begins, ahead of the callback that stops the loop.

        Unlike other tasks, it does not wait for code that is awaiting, which may never end.
        """
        if loop := ipykernel_adapter.get_idle_loop(self._shell):
            loop.call_soon_threadsafe(task, context=contextvars.Context())

    def wait_for_result[T](self, result: Future[T]) -> T:
        """Block a command until `result` is done, and run the tasks that this depends on."""
        return self._task_queue.wait_for_result(result, can_run_tasks=lambda: not self.active_call)

    def _schedule_tasks(self) -> None:
        loop = self.waiting_loop
        if loop is None and not self.is_cell_running:
            loop = ipykernel_adapter.get_idle_loop(self._shell)
        if loop:
            with suppress(RuntimeError):  # The terminal's loop closes with each prompt.
                loop.call_soon_threadsafe(self._run_tasks_if_idle, context=contextvars.Context())

    def _run_tasks_if_idle(self) -> None:
        if not self.active_call and (self.waiting_loop or not self.is_cell_running):
            self._task_queue.run_pending_tasks()

    async def serve_until(self, is_finished: Callable[[], bool]) -> None:
        """Let calls run inside the current cell, which is `%wad wait`, until `is_finished()`."""
        self.waiting_loop = asyncio.get_running_loop()
        try:
            while not is_finished():
                await asyncio.sleep(_POLL_INTERVAL_SECONDS)
        finally:
            self.waiting_loop = None
            self.user_code.resume_cell()

    def _schedule_next_call(self) -> None:
        if self.active_call:
            return
        loop = self.waiting_loop
        needs_lock = loop is None  # Inside `%wad wait`, that cell holds the lock.
        if loop is None and not self.is_cell_running:
            loop = ipykernel_adapter.get_idle_loop(self._shell)
        if loop:
            with suppress(RuntimeError):  # The terminal's loop closes with each prompt.
                loop.call_soon_threadsafe(
                    self._start_call_task, needs_lock, context=contextvars.Context()
                )

    def _start_call_task(self, needs_lock: bool) -> None:
        if self._pending_calls and not (needs_lock and self.is_cell_running):
            cell_lock = (
                ipykernel_adapter.get_cell_lock(self._shell) if needs_lock else nullcontext()
            )
            self._retain_task(asyncio.create_task(self._serve_next_call(cell_lock)))

    async def _serve_next_call(self, cell_lock: AbstractAsyncContextManager[object]) -> None:
        async with cell_lock:
            if (
                self.active_call
                or not self._pending_calls
                or any(hook() for hook in self.before_call_hooks)
            ):
                return
            call = self._pending_calls.popleft()
            if not call.done.set_running_or_notify_cancel():
                return
            try:
                value = await self._execute_call(call)
            except BaseException as error:
                _logger.exception("Executing a Python call failed outside its code")
                call.done.set_exception(RuntimeError(f"The call could not be executed: {error!r}"))
            else:
                call.done.set_result(value)

    async def _execute_call(self, call: PythonCall) -> object:
        self.active_call = call
        current_call.set(call)
        try:
            with _set_signal_handler(signal.SIGINT, self._handle_sigint):
                call.started.set_result(None)
                self.user_code.begin_agent_call()
                return await call.run_code(call)
        finally:
            self.active_call = None
            current_call.set(None)
            self.user_code.end_agent_call()
            for hook in self.after_call_hooks:
                hook()

    async def _abort_call(self, call: PythonCall, grace_seconds: float) -> None:
        """Signal until `call` ends. Native code ignores signals, so wait only `grace_seconds`."""

        async def repeat_signal() -> None:
            done = asyncio.wrap_future(call.done)
            while not call.done.done():
                send_abort_signal()
                await asyncio.wait([done], timeout=_SIGNAL_INTERVAL_SECONDS)
                call.on_abort()

        call.is_aborted = True
        await asyncio.wait(
            [self._retain_task(asyncio.create_task(repeat_signal()))], timeout=grace_seconds
        )

    def _retain_task(self, task: asyncio.Task[None]) -> asyncio.Task[None]:
        self._tasks.add(task)
        self._runtime_status.watch_task(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def _handle_abort_signal(self, _: int, frame: FrameType | None) -> None:
        if self.active_call:
            self.active_call.interrupt_code(frame)
        else:
            self.pickle_timeout.raise_if_expired()

    def _handle_sigint(self, *_: object) -> None:
        if self.active_call and not self.waiting_loop:  # An interrupt cancels queued cells too.
            ipykernel_adapter.abort_queued_cells(self._shell)
            for hook in self.after_interrupt_hooks:
                hook()
        self._on_interrupt()  # The pause cancels `run_call`, which aborts the call.

    def _handle_comm_message(self) -> None:
        """Treat a widget's callback as the user's code. JupyterLab runs it on a subshell."""
        if not ipykernel_adapter.is_in_user_comm_message():
            return
        if threading.current_thread() is threading.main_thread() and not self.active_call:
            self.user_code.call_before_hooks()
            return
        hooks_called = self._task_queue.add_task(self.user_code.call_before_hooks)
        while not (self.active_call or (self.is_cell_running and not self.waiting_loop)):
            self._schedule_tasks()
            if wait([hooks_called], _POLL_INTERVAL_SECONDS).done:
                break
        self.user_code.begin_callback()

    def _handle_cell_start(self, info: ExecutionInfo) -> None:
        self.is_cell_running = True
        self.user_code.begin_cell(info)

    def _handle_execution_end(self, *_: object) -> None:
        self.user_code.end_callback()
        is_widget_message = ipykernel_adapter.is_function_on_stack("handle_msg")
        if not is_widget_message:
            self.is_cell_running = False
            self.user_code.end_cell()
