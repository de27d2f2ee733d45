"""Upcalls: the requests that the recorder sends to the kernel without blocking on the response."""

import itertools
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from wad_magic.attribution.recorder_socket import send_message

KERNEL_TIMEOUT_SECONDS = 60.0

UpcallCallback = Callable[[list[int] | None], None]
"""Takes the descriptors that came with the kernel's response, or None if there was no response."""


class _Upcall(NamedTuple):
    """An upcall that has been sent and has no response yet."""

    deadline: float
    callback: UpcallCallback


class UpcallTable:
    """Calls the callback of each upcall once: at the response, or when the upcall fails."""

    def __init__(self) -> None:
        self._ids = itertools.count()
        self._upcalls: dict[int, _Upcall] = {}

    def send_upcall(
        self, kernel: socket.socket | None, kind: str, argument: object, callback: UpcallCallback
    ) -> None:
        """Send an upcall on the connection `kernel`. It fails at once if that is None."""
        if kernel:
            upcall_id = next(self._ids)
            with suppress(OSError):  # The kernel has died.
                send_message(kernel, [upcall_id, kind, argument])
                deadline = time.monotonic() + KERNEL_TIMEOUT_SECONDS
                self._upcalls[upcall_id] = _Upcall(deadline, callback)
                return
        callback(None)

    def complete_upcall(self, upcall_id: int, descriptors: list[int]) -> None:
        """Pass `descriptors` to the callback of `upcall_id`, unless that upcall has expired."""
        if upcall := self._upcalls.pop(upcall_id, None):
            upcall.callback(descriptors)

    def expire_upcalls(self, now: float) -> None:
        """Fail each upcall whose deadline is not after the monotonic time `now`."""
        for upcall_id, upcall in list(self._upcalls.items()):
            if upcall.deadline <= now:
                del self._upcalls[upcall_id]
                upcall.callback(None)
