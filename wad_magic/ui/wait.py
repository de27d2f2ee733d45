"""`%wad wait`: executing the agent's calls until the run stops, and printing its progress."""

import asyncio
import math
import time
from collections.abc import Callable

from wad_magic.descriptions.run_status import format_cost, format_pause_reason, format_run_summary
from wad_magic.journal.run import Run
from wad_magic.session.session import Session
from wad_magic.util.formatting import format_count, format_duration
from wad_magic.util.text import strip_control_codes

_MIN_PROGRESS_INTERVAL_SECONDS = 5.0
_MAX_PROGRESS_INTERVAL_SECONDS = 60.0


class RunFailed(RuntimeError):
    """The run paused on a failure. Unlike a `UsageError`, this fails a notebook visibly."""

    def _render_traceback_(self) -> list[str]:
        return [f"RunFailed: {self}"]


class _ProgressPrinter:
    """Prints a line of progress periodically, and sooner in a new turn or during retries."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._last_print_time = -math.inf
        self._last_turn_number = -1

    def print_if_due(self) -> None:
        session = self._session
        run = session.state.active_run
        if not run or run.pause or session.kernel_scheduler.active_call:
            return
        is_new_turn = run.progress.turn_number != self._last_turn_number
        if is_new_turn or session.runtime_status.activity.kind == "retry":
            interval_seconds = _MIN_PROGRESS_INTERVAL_SECONDS
        else:
            interval_seconds = _MAX_PROGRESS_INTERVAL_SECONDS
        if time.monotonic() - self._last_print_time >= interval_seconds:
            print(self._format_progress(run), flush=True)
            self._last_print_time = time.monotonic()
            self._last_turn_number = run.progress.turn_number

    def _format_progress(self, run: Run) -> str:
        parts = [format_count(run.progress.continuation_count, "continuation"), format_cost(run)]
        if run.deadline:
            remaining_seconds = run.get_remaining_seconds(self._session.clock.get_time())
            parts.insert(0, f"{format_duration(remaining_seconds)} left")
        activity = self._session.runtime_status.activity
        return strip_control_codes(f"⏱ {', '.join(parts)}: {activity.detail}")


async def serve_until_idle(session: Session, on_poll: Callable[[], None] | None) -> None:
    """Execute the agent's calls until nothing runs, calling `on_poll` between them.

    Cancellation or `KeyboardInterrupt` pauses the run and propagates.
    """
    progress_printer = _ProgressPrinter(session)

    def poll_run() -> bool:
        if on_poll:
            on_poll()
        progress_printer.print_if_due()
        return not (session.supervisor.is_busy or session.kernel_scheduler.active_call)

    try:
        await session.kernel_scheduler.serve_until(poll_run)
    except asyncio.CancelledError, KeyboardInterrupt:
        session.interrupt_run()
        raise


def format_wait_result(session: Session) -> str:
    """Return the summary that ends a wait, or raise `RunFailed` if the run paused on a failure."""
    run = session.state.run
    if run is None:
        return "Nothing is running."
    if run.pause and run.pause.is_failure and not (run.end and run.end.cause == "off"):
        raise RunFailed(format_pause_reason(run.pause))
    lines = [format_run_summary(run, session.clock.get_time())]
    if run.report_path:
        lines.append(f"Report: {run.report_path}")
    return "\n".join(filter(None, [*lines, session.warning_text]))
