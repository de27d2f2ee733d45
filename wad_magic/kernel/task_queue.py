"""A queue of our own tasks, such as snapshots, which must run on the main thread."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any

_POLL_INTERVAL_SECONDS = 0.05


class TaskQueue:
    """The tasks run when the kernel is idle, or inside a command that is waiting for them."""

    def __init__(self) -> None:
        self._tasks: deque[tuple[Callable[[], Any], Future[Any]]] = deque()
        self._wake_ups: SimpleQueue[object] = SimpleQueue()

    def add_task[T](self, task: Callable[[], T]) -> Future[T]:
        """Queue `task` from any thread, and return the future of its result."""
        future = Future[T]()
        self._tasks.append((task, future))
        self._wake_ups.put(None)
        return future

    def run_pending_tasks(self) -> None:
        while self._tasks:
            task, future = self._tasks.popleft()
            if not future.set_running_or_notify_cancel():
                continue
            try:
                future.set_result(task())
            except Exception as error:
                future.set_exception(error)
            except BaseException:
                future.set_exception(InterruptedError("It was interrupted."))
                raise

    def wait_for_result[T](self, result: Future[T], can_run_tasks: Callable[[], bool]) -> T:
        """Block until `result` is done, and meanwhile run tasks whenever `can_run_tasks()`."""
        result.add_done_callback(self._wake_ups.put)
        while not result.done():
            if can_run_tasks():
                self.run_pending_tasks()
            with suppress(Empty):
                self._wake_ups.get(timeout=_POLL_INTERVAL_SECONDS)
        return result.result()
