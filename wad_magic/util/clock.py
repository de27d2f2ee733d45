"""Wall-clock time, behind a class so that tests can simulate hours in seconds."""

import asyncio
import time
from collections.abc import Callable

_POLL_INTERVAL_SECONDS = 0.1


class Clock:
    """The system clock."""

    def get_time(self) -> float:
        return time.time()

    async def wait_until(self, get_deadline: Callable[[], float]) -> None:
        """Sleep until the Unix time `get_deadline()`.

        This polls, because the deadline may change and asyncio's timers stop during a suspend.
        """
        while (remaining_seconds := get_deadline() - self.get_time()) > 0:
            await asyncio.sleep(min(remaining_seconds, _POLL_INTERVAL_SECONDS))
