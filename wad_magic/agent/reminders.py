"""The reminders of time and money that the agent receives during a run."""

import math
from bisect import bisect

from wad_magic.agent import prompts
from wad_magic.descriptions.run_status import format_cost, format_job_lines
from wad_magic.journal.event_store import EventStore
from wad_magic.settings import Wad
from wad_magic.util.formatting import format_duration

_MILESTONE_FRACTIONS = (0.5, 0.75, 0.9)  # Of the run's duration, and of its budget.
_MIN_DURATION_FOR_REMINDERS_SECONDS = 600
_DEADLINE_REMINDER_INTERVAL_SECONDS = 180
# The proposal is requested this long before the deadline, whichever is longer.
_PROPOSAL_LEAD_SECONDS = 300
_PROPOSAL_LEAD_FRACTION = 0.02


class ReminderTracker:
    """Tracks which reminders the agent has received.

    Each `take_` method returns a reminder and marks it as sent, or returns "" if none is due.
    """

    def __init__(self, event_store: EventStore, settings: Wad) -> None:
        self._event_store = event_store
        self._settings = settings
        self._time_milestone_count = 0
        self._budget_milestone_count = 0
        self._deadline_reminder_time = -math.inf
        self._has_requested_proposal = False
        self._announced_timeout_seconds = settings.tool_timeout_seconds

    @property
    def has_announced_deadline(self) -> bool:
        """Whether the agent was told that time is up, and the deadline has not moved since."""
        return self._deadline_reminder_time > -math.inf

    def take_proposal_reminder(self) -> str:
        """Request a proposal once, when the time or the budget is nearly exhausted.

        This precedes the deadline, because the agent may be idle when the deadline passes.
        """
        run = self._event_store.run
        duration_seconds = run.ends_at - run.start_time
        remaining_seconds = run.get_remaining_seconds(self._event_store.clock.get_time())
        lead_seconds = max(_PROPOSAL_LEAD_SECONDS, duration_seconds * _PROPOSAL_LEAD_FRACTION)
        is_near_deadline = (
            duration_seconds >= _MIN_DURATION_FOR_REMINDERS_SECONDS
            and 0 < remaining_seconds <= lead_seconds
        )
        is_near_budget = run.cost.usd >= _MILESTONE_FRACTIONS[-1] * (run.options.budget or math.inf)
        is_due = run.progress.has_run_worked and (is_near_deadline or is_near_budget)
        if not is_due or self._has_requested_proposal:
            return ""
        self._has_requested_proposal = True
        return f"The run is nearly over. {prompts.PROPOSE}"

    def take_milestone_reminder(self) -> str:
        """State the remaining time and the cost, if either has passed another milestone."""
        run = self._event_store.run
        duration_seconds = run.ends_at - run.start_time
        remaining_seconds = run.get_remaining_seconds(self._event_store.clock.get_time())
        time_fraction = 0.0
        if remaining_seconds and duration_seconds >= _MIN_DURATION_FOR_REMINDERS_SECONDS:
            time_fraction = 1 - remaining_seconds / duration_seconds
        budget_fraction = run.cost.usd / (run.options.budget or math.inf)
        time_count = bisect(_MILESTONE_FRACTIONS, time_fraction)
        budget_count = bisect(_MILESTONE_FRACTIONS, budget_fraction)
        is_due = (
            time_count > self._time_milestone_count or budget_count > self._budget_milestone_count
        )
        # The counts decrease when the user extends the deadline or the budget.
        self._time_milestone_count = time_count
        self._budget_milestone_count = budget_count
        if not is_due:
            return ""
        sentences = []
        if remaining_seconds:
            sentences.append(f"Time left: {format_duration(remaining_seconds)}.")
        if run.options.budget:
            sentences.append(f"Spent: {format_cost(run)}.")
        return " ".join(sentences)

    def take_deadline_reminder(self) -> str:
        """State periodically that time is up, or once that the user has moved the deadline."""
        run = self._event_store.run
        now = self._event_store.clock.get_time()
        if now < run.ends_at:
            if not self.has_announced_deadline:
                return ""
            self._deadline_reminder_time = -math.inf
            return prompts.MORE_TIME
        if now < self._deadline_reminder_time + _DEADLINE_REMINDER_INTERVAL_SECONDS:
            return ""
        self._deadline_reminder_time = now
        reminder = prompts.format_time_is_up(format_job_lines(self._event_store.state, now))
        if run.has_reached_target:
            return f"{prompts.TARGET_REACHED}\n\n{reminder}"
        return reminder

    def take_timeout_reminder(self) -> str:
        """State the default timeout of a tool call, if the user has changed it."""
        timeout_seconds = self._settings.tool_timeout_seconds
        if timeout_seconds == self._announced_timeout_seconds:
            return ""
        self._announced_timeout_seconds = timeout_seconds
        return f"The user has set the usual time limit of a call to {timeout_seconds:g} s."
