"""The time budget for snapshots of the variables."""

import time

from wad_magic.journal.event_store import EventStore

_RUN_TIME_FRACTION = 0.05
_ADVANCE_RUN_SECONDS = 600.0  # The budget for this much future run time is available in advance.
_MIN_BUDGET_SECONDS = 2.0

OVER_BUDGET_MESSAGE = (
    f"They were skipped, to keep saving within {_RUN_TIME_FRACTION:.0%} of the run's time."
)


class SnapshotBudget:
    """Limits optional snapshots to a fraction of the run's time.

    The duration of the last snapshot is the estimate for the next one.
    """

    def __init__(self, event_store: EventStore) -> None:
        self._event_store = event_store
        self.last_duration_seconds = 0.0
        self._last_end_time = 0.0
        self._spent_seconds = 0.0

    def record_snapshot(self, start_time: float) -> None:
        """Charge for a snapshot that began at the monotonic `start_time` and has just ended."""
        self._last_end_time = time.monotonic()
        self.last_duration_seconds = self._last_end_time - start_time
        self._spent_seconds += self.last_duration_seconds

    def reset_spent_time(self) -> None:
        self._spent_seconds = 0.0

    def can_afford_snapshot(self) -> bool:
        """Return whether one more snapshot fits in the run's budget."""
        run = self._event_store.run
        worked_seconds = run.get_worked_seconds(self._event_store.clock.get_time())
        projected_seconds = min(worked_seconds + _ADVANCE_RUN_SECONDS, run.ends_at - run.start_time)
        budget_seconds = _RUN_TIME_FRACTION * max(projected_seconds, worked_seconds)
        required_seconds = self._spent_seconds + self.last_duration_seconds
        return required_seconds <= max(_MIN_BUDGET_SECONDS, budget_seconds)

    def is_snapshot_cheap(self) -> bool:
        """Return whether a snapshot is affordable, and short compared with the time since the last.

        Only half of the budget's rate counts. The other half is reserved for the ends of turns.
        """
        elapsed_seconds = time.monotonic() - self._last_end_time
        accrued_seconds = elapsed_seconds * _RUN_TIME_FRACTION / 2
        return accrued_seconds >= self.last_duration_seconds and self.can_afford_snapshot()
