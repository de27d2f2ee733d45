"""The parts of a run's state that are each a fold of a few kinds of event.

`Run.apply_event` passes the events of a step to named methods, and all others to `apply_event`.
"""

from typing import Literal

from msgspec import Struct

from wad_magic.journal import events as ev

_MAX_NAME_COUNT = 200


class TurnProgress(Struct):
    """The loop's position, from which a resumed or recovered run continues."""

    turn_number: int = 0
    next_number: int = 1  # Turns and checkpoints share one sequence.
    phase: Literal["between", "opening", "working", "settled"] = "between"
    is_opening_turn_due: bool = True  # The next turn opens the run: not a continuation.
    is_continuation: bool = False
    has_turn_worked: bool = False
    has_run_worked: bool = False
    continuation_count: int = 0
    step_count: int = 0

    def add_reply(self, reply: ev.ReplyReceived) -> None:
        self.step_count += 1
        self.phase = "settled" if reply.settled else "working"

    def record_work(self) -> None:
        """Record a tool call that counts as work."""
        self.has_turn_worked = True
        self.has_run_worked = True

    def apply_event(self, event: ev.Event) -> None:
        match event:
            case ev.TurnStarted():
                self._start_turn(event)
            case ev.MessageSent():
                if event.jobs:  # This turn saves and scores what the jobs left.
                    self.has_turn_worked = True
                if self.phase == "opening":
                    self.phase = "working"
            case ev.TurnEnded():
                self.phase = "between"
            case ev.CheckpointSaved():
                self.next_number = max(self.next_number, event.number + 1)
            case ev.RunReopened() | ev.ConversationDropped():
                self.is_opening_turn_due = True

    def _start_turn(self, event: ev.TurnStarted) -> None:
        self.turn_number = event.number
        self.next_number = event.number + 1
        if self.phase != "between":  # Format 1 could split an open turn in two.
            return
        if event.continuation:
            self.continuation_count += 1
        self.is_continuation = event.continuation
        self.is_opening_turn_due = False
        self.has_turn_worked = False
        self.phase = "opening"


class RunCost(Struct):
    """The sum of a run's charges."""

    usd: float = 0.0
    token_count: int = 0
    has_price: bool = True  # False once a model with no known price was used.
    is_estimated: bool = False

    def add_charge(self, charge: ev.RequestCharged) -> None:
        self.usd += charge.usd or 0.0
        self.token_count += charge.usage.total
        self.has_price &= charge.usd is not None
        self.is_estimated |= charge.estimated


class RunFailures(Struct):
    """What has failed or been refused, for the limits on repeats and for the report."""

    has_access: bool = False  # A request has succeeded, so the key and the model are valid.
    crash_count: int = 0
    consecutive_crash_count: int = 0  # With no finished turn between them.
    refusals: list[str] = []  # The model's explanations for its latest consecutive refusals.
    refused_writes: list[str] = []
    lost_seconds: float = 0.0

    def add_reply(self, reply: ev.ReplyReceived) -> None:
        self.has_access = True
        self.refusals = [*self.refusals, reply.refusal] if reply.refusal else []

    def add_refused_writes(self, paths: tuple[str, ...]) -> None:
        if paths:
            self.refused_writes = _add_names(self.refused_writes, paths)

    def apply_event(self, event: ev.Event, pause: ev.RunPaused | None) -> None:
        """Apply `event`. `pause` is the pause that was in force before it."""
        match event:
            case ev.JobEnded():
                self.add_refused_writes(event.refused)
            case ev.CheckpointSaved() if event.evaluation:
                self.add_refused_writes(event.evaluation.refused)
            case ev.RequestFailed():
                self.lost_seconds += event.lost_seconds
            case ev.TurnEnded(cut_short=False):
                self.consecutive_crash_count = 0
            case ev.RunPaused(cause="kernel_lost"):
                self.crash_count += 1
            case ev.KernelCrashed():
                self.consecutive_crash_count += 1
                if pause:
                    self.lost_seconds += event.timestamp - pause.timestamp
            case ev.RunResumed():
                self.refusals = []
                if pause and pause.is_failure:
                    self.consecutive_crash_count = 0
            case ev.RunChanged() if pause:  # The user is present, and can replace a bad key.
                self.has_access = False
            case ev.RunReopened():
                self.has_access = False
                self.refusals = []
            case ev.ConversationDropped():
                self.refusals = []


class CheckpointState(Struct):
    """The revisions that a run has saved, and what `--protect` guards."""

    revisions: ev.Revisions = {}  # As last saved or restored.
    baseline_revisions: ev.Revisions = {}  # Checkpoint 0, with what its evaluation wrote.
    has_unsaved_work: bool = False
    protected_since: dict[str, ev.Revisions] = {}
    reverted_names: list[str] = []

    def apply_event(self, event: ev.Event) -> None:
        match event:
            case ev.MessageSent() if event.jobs:
                self.has_unsaved_work = True
            case ev.CheckpointSaved():
                self._add_checkpoint(event)
            case ev.CheckpointRestored():
                self.revisions = event.revisions
            case ev.ProtectionStarted():
                added = dict.fromkeys(event.names, event.revisions)
                self.protected_since = self.protected_since | added
            case ev.ProtectedChangesReverted():
                self.reverted_names = _add_names(self.reverted_names, event.names)
            case ev.RunChanged() | ev.RunReopened():
                self.protected_since = {
                    name: revisions
                    for name, revisions in self.protected_since.items()
                    if name in event.options.protect
                }

    def _add_checkpoint(self, event: ev.CheckpointSaved) -> None:
        self.revisions = self.revisions | event.revisions
        if "variables" in event.failures:
            self.revisions.pop("variables", None)
        if event.number == 0:
            self.baseline_revisions = self.revisions
        if event.author == "agent" and "files" not in event.failures:
            self.has_unsaved_work = False


def _add_names(names: list[str], new_names: tuple[str, ...]) -> list[str]:
    return list(dict.fromkeys([*names, *new_names]))[:_MAX_NAME_COUNT]
