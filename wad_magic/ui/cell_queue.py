"""Tracking the user's cells between their arrival at the kernel and the end of their execution."""

import re
import threading
import time
from typing import NamedTuple

from IPython.core.interactiveshell import ExecutionResult

from wad_magic.journal import events as ev
from wad_magic.journal.run import Run
from wad_magic.kernel.ipykernel_adapter import register_callback
from wad_magic.session.session import Session
from wad_magic.ui.input_transformer import MAGIC_NAME_REGEX

_STOP_CELL_PATTERN = re.compile(rf"\s*%{MAGIC_NAME_REGEX}\s+(off|pause)\s*", re.IGNORECASE)
_WAIT_LINE_PATTERN = re.compile(
    rf"^[ \t]*%{MAGIC_NAME_REGEX}\s+wait\b", re.IGNORECASE | re.MULTILINE
)
# A queued cell that has not started this long after the previous one ended was aborted.
_NEXT_CELL_TIMEOUT_SECONDS = 0.25


class _PendingStop(NamedTuple):
    """A `%wad off` or `%wad pause` that is queued for the main thread."""

    command_name: str
    run: Run | None  # The run that was active when the command arrived.


def normalize_cell(cell: str) -> str:
    """Return `cell` stripped, and without blank and comment lines unless it is a cell magic."""
    cell = cell.strip()
    if cell.startswith("%%"):
        return cell
    return "\n".join(line for line in cell.splitlines() if line.strip()[:1] not in ("", "#"))


class CellQueue:
    """Mirrors the kernel's queue of cells, to give them priority over the agent's calls.

    It also applies a queued `%wad off` or `%wad pause` early if a call would delay it. The kernel's
    channel thread reports arrivals, and the main thread reports completions. Cells are identified
    by the result of `normalize_cell`.
    """

    def __init__(self, session: Session) -> None:
        self._session = session
        self._lock = threading.RLock()
        self._wait_cells: list[str] = []  # Unfinished cells that contain `%wad wait`.
        self._pending_stop: _PendingStop | None = None
        self._last_unfinished_cell: str | None = None
        self._last_cell_end_time = 0.0
        scheduler = session.kernel_scheduler
        scheduler.before_call_hooks += [self._apply_pending_stop, self._is_next_cell_imminent]
        scheduler.after_interrupt_hooks.append(lambda: self._handle_cell_end(None))
        session.exit_stack.enter_context(
            register_callback(session.shell, "post_run_cell", self._handle_cell_end)
        )

    @property
    def has_unfinished_cell(self) -> bool:
        return self._last_unfinished_cell is not None

    @property
    def has_unfinished_wait(self) -> bool:
        """Whether a `%wad wait` is queued or executing."""
        return bool(self._wait_cells or self._session.kernel_scheduler.waiting_loop)

    def record_arrival(self, cell: str) -> None:
        """Record a wait or a stop in `cell`. Apply a pending stop if the agent's code runs."""
        state = self._session.state
        with self._lock:
            if _WAIT_LINE_PATTERN.search(cell):
                self._wait_cells.append(cell)
            # A stop that is queued behind `%wad wait`, as in Run All, is meant to follow the wait.
            is_immediate = state.mode == "running" and not self.has_unfinished_wait
            if is_immediate and (match := _STOP_CELL_PATTERN.fullmatch(cell)):
                self._pending_stop = _PendingStop(match[1].lower(), state.run)
        if self._session.kernel_scheduler.active_call:
            self._apply_pending_stop()

    def record_queued_cell(self, cell: str) -> None:
        """Record that `cell` was passed on to the main thread."""
        self._last_unfinished_cell = cell

    def _handle_cell_end(self, result: ExecutionResult | None) -> None:
        cell = _get_successful_cell(result)
        self._last_cell_end_time = time.monotonic()
        if cell in (None, self._last_unfinished_cell):
            self._last_unfinished_cell = None
        with self._lock:
            if cell is None:  # After an error, the kernel aborts the queued cells.
                self._wait_cells = []
                self._pending_stop = None
            elif cell in self._wait_cells:
                self._wait_cells.remove(cell)
            elif _STOP_CELL_PATTERN.fullmatch(cell):
                self._pending_stop = None

    def _is_next_cell_imminent(self) -> bool:
        """Return True to defer the agent's call, which would delay the next cell of Run All."""
        has_just_ended = time.monotonic() - self._last_cell_end_time < _NEXT_CELL_TIMEOUT_SECONDS
        return has_just_ended and self.has_unfinished_cell and not self._wait_cells

    def _apply_pending_stop(self) -> bool:
        """Request the pending stop, and return whether there was one for the current run.

        It is called when the agent's code occupies the main thread, or is about to.
        """
        with self._lock:
            stop = self._pending_stop
            self._pending_stop = None
        if stop is None or stop.run is not self._session.state.run:
            return False
        event = ev.RunEnded("off") if stop.command_name == "off" else ev.RunPaused("user")
        self._session.request_stop(event)
        return True


def _get_successful_cell(result: ExecutionResult | None) -> str | None:
    """Return the normalized cell of `result`, or None if it failed or was interrupted."""
    if result and result.success and result.info and isinstance(result.info.raw_cell, str):
        return normalize_cell(result.info.raw_cell)
    return None
