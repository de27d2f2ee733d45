"""Notifying the user of a long outage, or of a last turn that continues far past the deadline."""

import asyncio

from wad_magic.agent.backoff import is_far_past_deadline
from wad_magic.agent.notifier import Notifier
from wad_magic.journal import events as ev
from wad_magic.journal.event_store import EventStore
lazy from wad_magic.model.retry import RetryPolicy

_POLL_INTERVAL_SECONDS = 0.5
_LONG_OUTAGE_SECONDS = 15 * 60


async def monitor_run(event_store: EventStore, notifier: Notifier, retries: RetryPolicy) -> None:
    """Poll until cancelled. It is a task of its own, since one call or wait may last hours."""
    run = event_store.run
    notified_step = -1
    while True:
        await asyncio.sleep(_POLL_INTERVAL_SECONDS)
        outage_seconds, reason = retries.outage
        if outage_seconds >= _LONG_OUTAGE_SECONDS and notified_step != run.progress.step_count:
            notified_step = run.progress.step_count
            await notifier.send_notification(f"Requests have failed for 15 minutes ({reason}). ")
        if not run.has_overrun and is_far_past_deadline(run, event_store.clock.get_time()):
            event_store.emit_event(ev.DeadlineOverrun())
            await notifier.send_notification()
