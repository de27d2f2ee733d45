"""A run read back from the journal as numbered turns, for turns, diff, undo and the report."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path
from typing import Literal

from wad_magic.errors import UserError
from wad_magic.journal import events as ev
from wad_magic.journal.conversation import extract_text, filter_blocks
from wad_magic.journal.journal import Journal
from wad_magic.journal.run import Run
from wad_magic.journal.state import NO_RUN_MESSAGE
from wad_magic.util.formatting import format_count
from wad_magic.util.text import truncate_middle

TurnSelector = int | Literal["best"]

_MAX_SUMMARY_LENGTH = 4000
_SUMMARIES_BY_AUTHOR: dict[ev.Author, str] = {
    "user": "changes made outside the agent's calls",
    "job": "changes by a job of the agent's",
    "other": "changes by another notebook's run",
    "unknown": "changes by an unknown author",
    "undo": "the files before the protected ones were put back",  # Replaced if a restore follows.
}
_TURN_EVENTS = (
    ev.RunStarted,
    ev.RunChanged,
    ev.RunReopened,
    ev.TurnStarted,
    ev.TurnEnded,
    ev.ReplyReceived,
    ev.RequestCharged,
    ev.CheckpointSaved,
    ev.CheckpointRestored,
)


class TurnNotFoundError(UserError):
    """The run has no such turn. `reason` omits the advice that only the user can follow."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"{reason} For the run before, add --runs-ago 1.")
        self.reason = reason


@dataclass
class Turn:
    """One row of `%wad turns`: a turn of the agent's, or a checkpoint of another author's."""

    number: int
    start_time: float
    author: ev.Author
    summary: str
    revisions_before: ev.Revisions
    revisions_after: ev.Revisions
    failures: dict[str, str] = field(default_factory=dict)  # The reason for each missing revision.
    call_count: int = 0
    duration_seconds: float = 0.0
    usd: float = 0.0
    parent_number: int = 0  # The checkpoint that it started from.
    is_kept: bool = True  # False if a restore has discarded its work.
    has_restored: bool = False  # The agent restored a checkpoint during it.
    variable_changes: dict[str, str] = field(
        default_factory=dict
    )  # Its changes to the user's, by name.
    has_more_variables: bool = False
    evaluation: ev.EvaluationResult | None = None
    # Its own evaluation, or an earlier one that is still valid.
    valid_evaluation: ev.EvaluationResult | None = None
    # The state that was evaluated. For turn 0, this includes what the check wrote.
    scored_revisions: ev.Revisions = field(default_factory=dict)


class TurnHistory:
    """The turns of the run `runs_ago` runs before the latest. Turn 0 is its initial state."""

    def __init__(self, journal: Journal, runs_ago: int = 0) -> None:
        start_event, events = _read_run_events(journal, runs_ago)
        self.working_directory = Path(start_event.working_directory)
        self.turns = [Turn(0, start_event.timestamp, "user", "before the run", {}, {})]
        self.final_revisions: ev.Revisions = {}  # The run's result, ignoring the user's undos.
        # For each path that `--keep-best` restored, the last turn that has the discarded version.
        self.rolled_back_paths: dict[str, int] = {}
        self._run = Run.from_start_event(start_event)
        self._head_number = 0  # The checkpoint that the next one will have as its parent.
        # For each checkpoint from before a restore by the agent, its turn's parent at that time.
        self._parents_before_restore: dict[int, int] = {}
        for event in events:
            self._update_turns(event)
            self._update_final_revisions(event)
            self._run.apply_event(event)
        self._mark_kept_turns()
        self.latest_revisions = self._run.checkpoints.revisions
        self.options = self._run.options
        self.best_score = self._run.scoreboard.best
        self.best_turn = self.best_score.turn if self.best_score else None

    def get_checkpoint(self, selector: TurnSelector) -> tuple[Turn, ev.Revisions]:
        """Return the selected turn and its revisions.

        Raises `UserError` if there is no such turn, or if its files were not saved.
        """
        number = self.best_turn if selector == "best" else selector
        if number is None:
            raise TurnNotFoundError("No turn has a score that counts; see --maximize.")
        last_number = len(self.turns) - 1
        if number > last_number:
            raise TurnNotFoundError(f"There is no turn {number}; the last is {last_number}.")
        turn = self.turns[number]
        revisions = turn.scored_revisions if selector == "best" else turn.revisions_after
        if "files" not in revisions:
            reason = turn.failures.get("files")
            suffix = f": {reason}" if reason else "."
            raise UserError(f"Turn {number} has no checkpoint{suffix}")
        return turn, revisions

    @property
    def _agent_turn(self) -> Turn:
        """The agent's latest turn among the events read so far."""
        return self.turns[self._run.progress.turn_number]

    def _update_turns(self, event: ev.Event) -> None:
        match event:
            case ev.TurnStarted():
                self._start_agent_turn(event)
            case ev.RequestCharged():
                self._agent_turn.usd += event.usd or 0.0
            case ev.TurnEnded():
                self._agent_turn.duration_seconds = event.timestamp - self._agent_turn.start_time
            case ev.ReplyReceived():
                turn = self._agent_turn
                text = truncate_middle(extract_text(event.content).strip(), _MAX_SUMMARY_LENGTH)
                turn.call_count += len(filter_blocks(event.content, "tool_use"))
                turn.summary = text or turn.summary
            case ev.CheckpointSaved():
                self._apply_checkpoint(event)
            case ev.CheckpointRestored(initiator="agent"):
                self._apply_agent_restore(event)
            case ev.CheckpointRestored():
                if event.initiator == "user":
                    self.turns[-1].summary = f"the files before `{event.command}`"
                if not event.names:
                    self._head_number = 0 if event.runs_ago else event.target

    def _append_turn(
        self, event: ev.TurnStarted | ev.CheckpointSaved, author: ev.Author, summary: str
    ) -> Turn:
        revisions = self._run.checkpoints.revisions
        turn = Turn(event.number, event.timestamp, author, summary, revisions, {})
        turn.parent_number = self._head_number
        self.turns.append(turn)
        self._head_number = turn.number
        return turn

    def _start_agent_turn(self, event: ev.TurnStarted) -> None:
        turn = self._append_turn(event, "agent", "")
        turn.valid_evaluation = self._run.scoreboard.latest_evaluation
        if not self._run.checkpoints.has_unsaved_work:
            turn.revisions_after = turn.revisions_before  # An idle turn saves no checkpoint.

    def _apply_checkpoint(self, event: ev.CheckpointSaved) -> None:
        if event.number == len(self.turns):
            self._append_turn(event, event.author, _SUMMARIES_BY_AUTHOR.get(event.author, ""))
        turn = self.turns[event.number]
        turn.variable_changes |= event.variables
        turn.has_more_variables |= event.has_more_variables
        if event.author == "undo":
            turn.valid_evaluation = self._run.scoreboard.latest_evaluation
        else:
            turn.valid_evaluation = event.evaluation
        if event.evaluation:
            turn.evaluation = event.evaluation
            turn.scored_revisions = event.revisions
        if event.failures or event.number != 0:  # Turn 0 keeps the failures of its first save.
            turn.failures = event.failures
        if event.author == turn.author:  # What the first check writes is not part of turn 0.
            turn.revisions_after = event.revisions

    def _apply_agent_restore(self, event: ev.CheckpointRestored) -> None:
        """Make the restored checkpoint the parent of the agent's turn, if all was restored."""
        turn = self._agent_turn
        previous_state = self.turns[-1]
        previous_state.summary = f"the files before the agent restored turn {event.target}"
        turn.has_restored = True
        self._parents_before_restore[previous_state.number] = turn.parent_number
        if event.names:
            return
        if event.target > turn.number:  # The target was saved during this turn.
            turn.parent_number = self._parents_before_restore.get(event.target, turn.parent_number)
        else:
            turn.parent_number = event.target
        self._head_number = turn.number

    def _update_final_revisions(self, event: ev.Event) -> None:
        match event:
            case ev.CheckpointSaved(author="agent"):
                self.final_revisions |= event.revisions
            case ev.CheckpointRestored(initiator="keep_best"):
                self.final_revisions |= event.revisions
                self.rolled_back_paths |= dict.fromkeys(event.changed, event.previous_checkpoint)

    def _mark_kept_turns(self) -> None:
        """Mark the agent's turns that are not ancestors of the present state as discarded."""
        ancestor_numbers = {0}
        number = self._head_number
        while number not in ancestor_numbers:
            ancestor_numbers.add(number)
            number = self.turns[number].parent_number
        for turn in self.turns:
            turn.is_kept = turn.number in ancestor_numbers or turn.author not in ev.AGENT_AUTHORS


def _read_run_events(journal: Journal, runs_ago: int) -> tuple[ev.RunStarted, Iterator[ev.Event]]:
    """Return the start event of the run `runs_ago` runs before the latest, and its turn events."""

    def read_events(event_classes: tuple[type[ev.Event], ...]) -> Iterator[ev.Event]:
        count = runs_ago + 1
        return iter(
            journal.read_recent_events(since=ev.RunStarted, count=count, only=event_classes)
        )

    if runs_ago:
        run_count = len(list(read_events((ev.RunStarted,))))
        if run_count <= runs_ago:
            raise UserError(f"This notebook has had only {format_count(run_count, 'run')}.")
    events = read_events(_TURN_EVENTS)
    start_event = next(events, None)
    if not isinstance(start_event, ev.RunStarted):
        raise UserError(NO_RUN_MESSAGE)
    return start_event, takewhile(lambda event: not isinstance(event, ev.RunStarted), events)
