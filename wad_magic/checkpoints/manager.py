"""Saving the checkpoints of a run."""

from itertools import islice

from wad_magic.attribution.resolver import AuthorResolver
from wad_magic.checkpoints.file_tracker import FileTracker
from wad_magic.checkpoints.protection import PathProtector
from wad_magic.checkpoints.variable_tracker import VariableTracker
from wad_magic.journal import events as ev
from wad_magic.journal.event_store import EventStore
from wad_magic.util.formatting import format_variable_changes
from wad_magic.util.text import replace_surrogates

_MAX_VARIABLE_CHANGE_COUNT = 20


class CheckpointManager:
    """Saves the files and the variables, and records the result as one event."""

    def __init__(
        self,
        event_store: EventStore,
        authors: AuthorResolver,
        file_tracker: FileTracker,
        variables: VariableTracker,
        protection: PathProtector,
    ) -> None:
        self._event_store = event_store
        self._authors = authors
        self._file_tracker = file_tracker
        self._variables = variables
        self._protection = protection

    async def save_initial_checkpoint(self) -> None:
        """Start tracking the files, and save checkpoint 0 unless the run is being resumed."""
        await self._file_tracker.start_tracking()
        run = self._event_store.run
        if run.progress.turn_number == 0 and "files" not in run.checkpoints.revisions:
            await self.save_checkpoint(0, "user")
            self._authors.begin_run()

    async def save_checkpoint(
        self,
        number: int,
        author: ev.Author,
        evaluation: ev.EvaluationResult | None = None,
        is_provisional: bool = False,
    ) -> None:
        """Take snapshots, and journal them as checkpoint `number`.

        With `is_provisional`, the checkpoint is about to be replaced, so slow steps are skipped.
        """
        if is_provisional:
            snapshot = await self._file_tracker.take_snapshot_with_maps()
        else:
            snapshot = await self._file_tracker.take_snapshot(is_thorough=True)
            if author == "agent":
                await self._variables.snapshot_after_turn(self._needs_variables(evaluation))
        file_revision = snapshot.revision
        if file_revision and author == "agent":
            file_revision = snapshot.agent_revision
        self._emit_checkpoint(number, author, file_revision, str(snapshot.failure), evaluation)

    async def save_open_turn(self, ends_turn: bool) -> None:
        """Save the work of an interrupted turn, if there is one. With `ends_turn`, also end it."""
        run = self._event_store.state.run
        if run is None or run.progress.phase == "between":
            return
        if run.checkpoints.has_unsaved_work:
            is_paused_by_kernel = run.pause and run.pause.is_by_kernel
            if run.checkpoints.protected_since and not is_paused_by_kernel:
                await self._protection.revert_protected_changes()
            await self.save_checkpoint(run.progress.turn_number, "agent")
        elif self._variables.has_unsaved_agent_changes:  # It was interrupted in its evaluation.
            await self._variables.request_snapshot()
            file_revision = run.checkpoints.revisions.get("files", "")
            self._emit_checkpoint(run.progress.turn_number, "agent", file_revision)
        if ends_turn:
            self._event_store.emit_event(ev.TurnEnded(cut_short=True))

    async def save_late_changes(self) -> None:
        """Save what the agent's jobs, or an interrupted check, have written outside any turn."""
        if self._event_store.state.run and self._authors.has_pending_activity:
            await self._file_tracker.take_snapshot(is_outside_turn=True)

    def _needs_variables(self, evaluation: ev.EvaluationResult | None) -> bool:
        """Return whether this turn's variables must be saved regardless of the time budget."""
        run = self._event_store.run
        is_best = evaluation is not None and evaluation.standing in ("best", "unconfirmed")
        is_last = bool(run.pause or run.end) or self._event_store.clock.get_time() >= run.ends_at
        return is_last or is_best or run.options.keep_best

    def _emit_checkpoint(
        self,
        number: int,
        author: ev.Author,
        file_revision: str,
        file_error: str = "",
        evaluation: ev.EvaluationResult | None = None,
    ) -> None:
        """Journal checkpoint `number`. `file_error` is recorded if `file_revision` is empty."""
        revisions, failures = self._variables.get_revision()
        all_changes = self._variables.take_changes() if revisions else {}
        if file_revision:
            revisions["files"] = file_revision
        else:
            failures["files"] = replace_surrogates(file_error)
        changes = dict(islice(all_changes.items(), _MAX_VARIABLE_CHANGE_COUNT))
        has_more = len(all_changes) > _MAX_VARIABLE_CHANGE_COUNT
        self._event_store.emit_event(
            ev.CheckpointSaved(number, author, revisions, failures, evaluation, changes, has_more)
        )
        self._queue_variable_note(changes, has_more, is_evaluated=evaluation is not None)

    def _queue_variable_note(
        self, changes: dict[str, str], has_more: bool, is_evaluated: bool
    ) -> None:
        """Tell the agent about the `changes` to variables that no earlier note has named."""
        noted_names = self._event_store.state.noted_variables
        new_changes = {name: change for name, change in changes.items() if name not in noted_names}
        if not new_changes:
            return
        has_score_run = is_evaluated and self._event_store.run.options.score
        subject = "You or the score" if has_score_run else "You"
        change_list = "; ".join(format_variable_changes(new_changes, has_more))
        note = f"{subject} have changed the user's variables. {change_list}"
        self._event_store.emit_event(ev.NoteQueued(note, tuple(new_changes)))
