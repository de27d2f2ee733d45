"""The only way to change the state: an event is journaled, applied, then passed to listeners."""

import hashlib
import threading
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from filelock import FileLock, Timeout

from wad_magic.errors import UserError
from wad_magic.journal import events as ev
from wad_magic.journal.journal import Journal
from wad_magic.journal.run import Run
from wad_magic.journal.state import NO_RUN_MESSAGE
from wad_magic.journal.state_cache import load_state, write_state_cache
from wad_magic.util.clock import Clock
from wad_magic.util.loggers import get_logger
from wad_magic.util.private_files import open_private

_logger = get_logger(__name__)

_PLOT_SUFFIXES_BY_FIRST_BYTE = {b"\xff": "jpeg", b"G": "gif", b"R": "webp", b"{": "json"}


class RunInterrupted(Exception):
    """The run cannot continue. `event` is the pause or the end to record."""

    def __init__(self, event: ev.RunPaused | ev.RunEnded) -> None:
        self.event = event


class EventStore:
    """A notebook's journal and state. Any thread may read, but only `owner` may emit events."""

    def __init__(
        self, directory: Path, clock: Clock, owner: threading.Thread | None = None
    ) -> None:
        self.state_directory = directory
        self.clock = clock
        self._owner = owner or threading.current_thread()
        self.listeners: list[Callable[[ev.Event], None]] = []
        with ExitStack() as exit_stack:
            lock = FileLock(directory / "lock", timeout=0, mode=0o600, thread_local=False)
            try:
                exit_stack.enter_context(lock)
            except Timeout:
                raise UserError(
                    "Another kernel is using wad_magic for this notebook. Shut that kernel down, "
                    f"or give this one its own state with %config Wad.name = 'other'. ({directory})"
                ) from None
            self.journal = Journal(directory)
            exit_stack.callback(self.journal.close)
            self.state = load_state(self.journal)
            # Truncate only after a successful replay, so that a corrupt journal stays unchanged.
            self.journal.truncate_partial_line()
            self._exit_stack = exit_stack.pop_all()

    @property
    def run(self) -> Run:
        """The latest run. Raises `UserError` if there has been none."""
        if self.state.run is None:
            raise UserError(NO_RUN_MESSAGE)
        return self.state.run

    def close(self) -> None:
        """Close the journal and release the lock on the state directory."""
        self._exit_stack.close()

    def emit_event(self, event: ev.Event) -> None:
        """Journal `event`, apply it to the state and call the listeners.

        An event with no timestamp gets the current time.
        """
        thread = threading.current_thread()
        if thread is not self._owner:
            raise RuntimeError(
                f"{type(event).__name__} was emitted on thread {thread.name!r}, "
                f"but only thread {self._owner.name!r} may emit events"
            )
        event.timestamp = event.timestamp or self.clock.get_time()
        self.journal.append_event(event)
        self.state.apply_event(event)
        if isinstance(event, ev.ConversationCompacted | ev.ConversationDropped):
            write_state_cache(self.journal, self.state)  # The state is smallest at this point.
        for listener in self.listeners:
            listener(event)

    def store_plot(self, data: bytes) -> str:
        """Store an image or a JSON chart under the hash of `data`, and return the file name."""
        suffix = _PLOT_SUFFIXES_BY_FIRST_BYTE.get(data[:1], "png")
        name = f"{hashlib.sha256(data).hexdigest()[:24]}.{suffix}"
        path = self.get_plot_path(name)
        path.parent.mkdir(mode=0o700, exist_ok=True)
        with open(path, "wb", opener=open_private) as file:
            file.write(data)
        return name

    def read_plot(self, name: str) -> bytes:
        """Return the content of the plot `name`, or empty bytes if it is missing or unreadable."""
        try:
            return self.get_plot_path(name).read_bytes()
        except OSError:
            _logger.debug("Cannot read plot %s", name, exc_info=True)
            return b""

    def get_plot_path(self, name: str) -> Path:
        return self.state_directory / "plots" / name
