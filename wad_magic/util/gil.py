"""Yielding the GIL to the user's cells, so that their latency stays low during a run.

A cell passes through several threads, and each would wait 5 ms for the GIL that a busy thread
holds. The run's thread therefore sleeps for a short time after a cell arrives.
"""

import asyncio
import time

_CELL_PRIORITY_SECONDS = 0.02  # Long enough for a trivial cell.
_TIME_SLICE_SECONDS = 0.0002
_IDLE_TIMEOUT_SECONDS = 1.0

# Both are values of `time.monotonic()`.
_cell_priority_deadline = 0.0
_time_slice_deadline = 0.0


def expect_cell() -> None:
    """Give priority to a cell that is about to run. Any thread may call this."""
    global _cell_priority_deadline
    _cell_priority_deadline = time.monotonic() + _CELL_PRIORITY_SECONDS


async def wait_until_idle() -> None:
    """Wait, with a timeout, for a gap in a sequence of fast cells, such as from Run All."""
    deadline = time.monotonic() + _IDLE_TIMEOUT_SECONDS
    while (remaining_seconds := min(_cell_priority_deadline, deadline) - time.monotonic()) > 0:
        await asyncio.sleep(remaining_seconds)


async def yield_to_cells() -> None:
    """Release the GIL if the time slice has expired, and sleep while a cell has priority."""
    global _time_slice_deadline
    now = time.monotonic()
    if now < _time_slice_deadline:
        return
    if now < _cell_priority_deadline:
        await asyncio.sleep(_cell_priority_deadline - now)
    else:
        time.sleep(0)
    _time_slice_deadline = time.monotonic() + _TIME_SLICE_SECONDS
