"""The transient status that views poll. It is never stored, and it never affects the run."""

import asyncio
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from wad_magic.util.clock import Clock
from wad_magic.util.loggers import get_logger
from wad_magic.util.text import replace_surrogates

_logger = get_logger(__name__)

INTERNAL_ERROR_MESSAGE = "wad_magic hit an internal error."

ActivityKind = Literal[
    "starting",
    "thinking",
    "writing",
    "tool",
    "queued",
    "reviewing",
    "compacting",
    "retry",
    "idle",
    "waiting",
]


@dataclass(frozen=True)
class Activity:
    """What the run is doing, with its start time and, for a wait, its end time."""

    kind: ActivityKind
    detail: str
    start_time: float
    end_time: float | None = None


class RuntimeStatus:
    """The current activity, the partial reply and tool output, and the active warnings."""

    def __init__(self, clock: Clock, redactor: Callable[[str], str], debug_log: Path) -> None:
        self.activity = Activity("starting", "Starting", 0.0)
        self.reply_deltas: list[str] = []  # The text deltas of the reply that is being streamed.
        self.context_limit = 0
        self.warnings: dict[str, str] = {}  # By source, so that sources do not overwrite others.
        self._clock = clock
        self._redactor = redactor
        self._debug_log_path = debug_log
        self._get_tool_output: Callable[[], str] = str

    def set_activity(self, kind: ActivityKind, detail: str, until: float | None = None) -> None:
        """Start an activity. A retry with the same `detail` as the last keeps its start time."""
        is_same_retry = kind == self.activity.kind == "retry" and detail == self.activity.detail
        start_time = self.activity.start_time if is_same_retry else self._clock.get_time()
        self.activity = Activity(kind, detail, start_time, until)

    @property
    def tool_output(self) -> str:
        """The output so far of the tool call that is running."""
        return self._get_tool_output()

    @contextmanager
    def show_tool_output(self, get_output: Callable[[], str]) -> Iterator[None]:
        """Make `get_output` the source of `tool_output` for the duration of a tool call."""
        self._get_tool_output = get_output
        try:
            yield
        finally:
            self._get_tool_output = str

    @property
    def warning_text(self) -> str:
        texts = list(self.warnings.values())  # Copied, because another thread may add a warning.
        return "\n".join(filter(None, texts))

    def set_warning(self, source: str, text: str) -> None:
        """Set the warning of `source` to the redacted `text`. An empty `text` clears it."""
        if not text:
            self.warnings[source] = ""
            return
        if not self.warnings.get(source):
            _logger.warning("%s: %s", source, text)
        self.warnings[source] = self._redactor(replace_surrogates(text))

    @contextmanager
    def warn_on_failure(self, action: str) -> Iterator[None]:
        """Convert an exception to the warning "Could not `action`", and clear it on success."""
        try:
            yield
            self.set_warning(action, "")
        except Exception as error:
            _logger.exception("Could not %s", action)
            self.set_warning(action, f"Could not {action}: {error}")

    @contextmanager
    def report_internal_errors(self) -> Iterator[None]:
        """Log an exception and convert it to a warning, with one warning for each raising line."""
        try:
            yield
        except Exception as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            text = f"{INTERNAL_ERROR_MESSAGE}\n{self.log_internal_error(error)}"
            self.set_warning(f"internal error at {frame.filename}:{frame.lineno}", text)

    def log_internal_error(self, error: BaseException) -> str:
        """Log `error`, and return the redacted end of its traceback with the debug log's path."""
        _logger.error("Internal error", exc_info=error)
        last_frames = "".join(traceback.format_exception(error, limit=-3))
        return self._redactor(
            replace_surrogates(f"{last_frames}The full traceback is in {self._debug_log_path}")
        )

    def watch_task(self, task: asyncio.Future[Any] | Future[Any]) -> None:
        """Report an exception in `task`, which nothing awaits, as an internal error."""

        def report_task_error(_: object) -> None:
            if not task.cancelled():
                with self.report_internal_errors():
                    task.result()

        task.add_done_callback(report_task_error)
