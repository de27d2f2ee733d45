"""The thread that owns the run. Other threads submit coroutines to it."""

import asyncio
import contextvars
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from wad_magic.journal.runtime_status import RuntimeStatus

_JOIN_TIMEOUT_SECONDS = 2


class RunThread:
    """A thread with an event loop. `wait_for_result` is how other threads block on a future."""

    def __init__(
        self, runtime_status: RuntimeStatus, wait_for_result: Callable[[Future[Any]], Any]
    ) -> None:
        self._runtime_status = runtime_status
        self._wait_for_result = wait_for_result
        self._startup: Future[tuple[asyncio.AbstractEventLoop, asyncio.Event]] = Future()
        self.thread = threading.Thread(
            target=lambda: asyncio.run(self._run_until_closed()), name="wad", daemon=True
        )

    def start_loop(self) -> None:
        """Start the thread, and wait until its event loop is running."""
        self.thread.start()
        self._loop, self._close_event = self._startup.result()

    def post_task[T](self, coroutine: Coroutine[Any, Any, T]) -> Future[T]:
        """Start `coroutine`, and report its failure as an internal error."""
        future = self.submit_task(coroutine)
        self._runtime_status.watch_task(future)
        return future

    def run_blocking[T](self, coroutine: Coroutine[Any, Any, T]) -> T:
        """Run `coroutine`, and block the calling thread until it returns or raises."""
        result: T = self._wait_for_result(self.submit_task(coroutine))
        return result

    def submit_task[T](self, coroutine: Coroutine[Any, Any, T]) -> Future[T]:
        """Start `coroutine`. The caller must handle its failure."""
        # Use an empty context, so that the task is not attributed to the cell that submitted it.
        return contextvars.Context().run(asyncio.run_coroutine_threadsafe, coroutine, self._loop)

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._close_event.set)
        self.thread.join(timeout=_JOIN_TIMEOUT_SECONDS)

    async def _run_until_closed(self) -> None:
        loop = asyncio.get_running_loop()
        close_event = asyncio.Event()
        loop.set_default_executor(ThreadPoolExecutor(thread_name_prefix="wad-worker"))
        self._startup.set_result((loop, close_event))
        await close_event.wait()
