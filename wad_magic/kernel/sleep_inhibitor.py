"""Keeping the machine from sleeping, where it offers a way."""

import threading

lazy from wakepy import keep

from wad_magic.util.loggers import get_logger

_logger = get_logger(__name__)


class SleepInhibitor:
    """Holds a wake lock while a run is running."""

    def __init__(self) -> None:
        self._release_event: threading.Event | None = None

    def inhibit_sleep(self) -> None:
        if self._release_event is None:
            self._release_event = threading.Event()
            # On a thread, since finding a method may block on D-Bus.
            threading.Thread(
                target=_hold_wake_lock, name="wad-awake", args=(self._release_event,), daemon=True
            ).start()

    def allow_sleep(self) -> None:
        if self._release_event:
            self._release_event.set()
        self._release_event = None


def _hold_wake_lock(release_event: threading.Event) -> None:
    try:
        with keep.running(on_fail="pass"):
            release_event.wait()
    except Exception:  # Each platform's method has errors of its own.
        _logger.debug("No wake lock is available", exc_info=True)
