"""A time limit for pickling one variable, which runs the object's own code and may never end."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from wad_magic.variables.scanner import PickleTimeoutError, TimeoutGuard

ABORT_SIGNAL = signal.SIGUSR2
"""Interrupts the main thread, both for this timeout and to abort the agent's Python."""

_TIMEOUT_SECONDS = 10.0
_POLL_INTERVAL_SECONDS = 0.25


def send_abort_signal() -> None:
    signal.pthread_kill(threading.main_thread().ident or 0, ABORT_SIGNAL)


class PickleTimeout:
    """A timer thread signals the main thread, whose handler calls `raise_if_expired`."""

    def __init__(self) -> None:
        self._deadline: float | None = None

    @contextmanager
    def enable_timer(self) -> Iterator[TimeoutGuard]:
        """Run the timer for one snapshot, and yield the guard to enter around each variable."""
        is_finished = threading.Event()

        def poll_deadline() -> None:
            while not is_finished.wait(_POLL_INTERVAL_SECONDS):
                if self._is_expired():
                    send_abort_signal()

        if threading.current_thread() is threading.main_thread():
            threading.Thread(target=poll_deadline, name="wad-pickle-timeout", daemon=True).start()
        try:
            yield self._set_deadline
        finally:
            is_finished.set()

    def raise_if_expired(self) -> None:
        if self._is_expired():
            self._deadline = None
            raise PickleTimeoutError

    @contextmanager
    def _set_deadline(self) -> Iterator[None]:
        self._deadline = time.monotonic() + _TIMEOUT_SECONDS
        try:
            yield
        finally:
            self._deadline = None

    def _is_expired(self) -> bool:
        deadline = self._deadline
        return deadline is not None and time.monotonic() > deadline
