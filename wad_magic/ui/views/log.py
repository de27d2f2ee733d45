"""The output of `%wad log`."""

from pathlib import Path

from IPython.display import Image, display

from wad_magic.journal import events as ev
from wad_magic.kernel import ipykernel_adapter
from wad_magic.reporting.feed import CallEntry, FeedBuilder, build_finished_entries
from wad_magic.session.session import Session
from wad_magic.ui.views.feed_formatting import format_entry_text

_MAX_ENTRY_LENGTH = 4000


def print_log(session: Session, step_count: int) -> None:
    """Print the last `step_count` steps, with their plots."""
    event_store = session.event_store
    events = event_store.journal.read_recent_events(since=ev.ReplyReceived, count=step_count)
    entries = list(build_finished_entries(FeedBuilder(), events))
    if not entries:
        print("The log is empty.")
    for entry in entries:
        print(format_entry_text(entry, _MAX_ENTRY_LENGTH))
        if isinstance(entry, CallEntry) and entry.result:
            for plot_name in entry.result.plots:
                _show_plot(session, event_store.get_plot_path(plot_name))


def _show_plot(session: Session, path: Path) -> None:
    if not ipykernel_adapter.get_kernel(session.shell):
        print(path)
    elif path.exists():
        display(Image(filename=str(path)))
