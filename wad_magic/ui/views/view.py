"""The base class of the banner and the terminal view, which follows one run until it ends."""

import asyncio
from abc import ABC, abstractmethod
from contextlib import ExitStack
from typing import Any, ClassVar

from wad_magic.descriptions.run_status import format_run_summary
from wad_magic.journal import events as ev
from wad_magic.reporting.feed import FeedBuilder
from wad_magic.session.session import Session

_REFRESH_INTERVAL_SECONDS = 0.2
_REPLAYED_STEP_COUNT = 10


class View(ABC):
    """A live view of the current run. Its creator must post `follow_run` to the run's thread."""

    writes_to_stdout: ClassVar[bool] = False  # If so, its output interleaves with the commands'.

    def __init__(self, session: Session) -> None:
        self.is_closed = False
        self._session = session
        self._run = session.event_store.run
        self._open_time = self._run.open_time
        self._feed_builder = FeedBuilder()
        self._exit_stack = ExitStack()

    @property
    def is_current(self) -> bool:
        """False once another run has started, or `%wad say` has reopened this one."""
        return self._session.state.run is self._run and self._run.open_time == self._open_time

    @abstractmethod
    def show_in_cell(self) -> None:
        """Show the up-to-date view in the cell that is executing."""

    def receive_comm_message(self, comm_id: str, message: dict[str, Any]) -> None:
        """Handle `message` from a page, on any thread. By default it is ignored."""
        return

    async def close(self) -> None:
        """Stop following the run and show its summary. Later calls have no effect."""
        if not self.is_closed:
            self.is_closed = True
            self._exit_stack.close()
            self._show_summary(format_run_summary(self._run, self._session.clock.get_time()))

    async def follow_run(self) -> None:
        """Show the run's recent and future events, and close the view when the run has ended."""
        if self.is_closed:
            return
        self._replay_recent_events()
        self._subscribe_to_events()
        session = self._session
        # The supervisor writes the report after the run ends, and the summary links to it.
        while self.is_current and (not self._run.end or session.supervisor.is_busy):
            with session.runtime_status.report_internal_errors():
                self._refresh_display()
            await asyncio.sleep(_REFRESH_INTERVAL_SECONDS)
            if self.is_closed:
                return
        await self.close()

    def _replay_recent_events(self) -> None:
        journal = self._session.event_store.journal
        for event in journal.read_recent_events(since=ev.ReplyReceived, count=_REPLAYED_STEP_COUNT):
            if event.timestamp >= self._open_time:
                self._handle_event(event)

    def _subscribe_to_events(self) -> None:
        # An exception that escaped from a listener would stop the run.
        report_errors = self._session.runtime_status.report_internal_errors()
        listener = report_errors(self._handle_event)
        listeners = self._session.event_store.listeners
        listeners.append(listener)
        self._exit_stack.callback(listeners.remove, listener)

    @abstractmethod
    def _handle_event(self, event: ev.Event) -> None:
        """Buffer what `event` adds to the feed."""

    @abstractmethod
    def _refresh_display(self) -> None:
        """Show what has changed. It is called periodically on the run's thread."""

    @abstractmethod
    def _show_summary(self, summary: str) -> None:
        """Replace the live display by `summary`."""
