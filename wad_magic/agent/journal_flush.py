"""Blocking the agent while the journal cannot be written."""

from functools import partial

from wad_magic.journal import events as ev
from wad_magic.journal.event_store import EventStore, RunInterrupted
from wad_magic.journal.runtime_status import RuntimeStatus

_RETRY_INTERVAL_SECONDS = 2.0


async def flush_journal(
    event_store: EventStore, runtime_status: RuntimeStatus, to_disk: bool = False
) -> None:
    """Retry until the journal is written, so that no action or cost goes unrecorded.

    Raises `RunInterrupted` if the deadline passes first.
    """
    journal = event_store.journal
    while not journal.flush_events(to_disk):
        now = event_store.clock.get_time()
        if now >= event_store.run.ends_at:
            raise RunInterrupted(ev.RunEnded("deadline", "journal", journal.write_error))
        retry_time = now + _RETRY_INTERVAL_SECONDS
        runtime_status.set_activity("retry", journal.write_error, until=retry_time)
        await event_store.clock.wait_until(partial(float, retry_time))
