"""`--keep-best`: rolling back each regression, and restoring the best turn at the end."""

from wad_magic.checkpoints.turns import TurnSelector
from wad_magic.checkpoints.undo import CheckpointRestorer
from wad_magic.checkpoints.undo_messages import format_undo_for_agent
from wad_magic.checkpoints.undo_request import UndoRequest
from wad_magic.evaluation.change_detector import ChangeDetector
from wad_magic.journal import events as ev
from wad_magic.journal.event_store import EventStore
from wad_magic.journal.runtime_status import RuntimeStatus
from wad_magic.journal.scoreboard import is_regression

_DOCUMENT_SUFFIXES = (".md", ".rst", ".tex", ".html", ".pdf", ".png", ".jpg", ".svg", ".ipynb")


class BestTurnKeeper:
    """Does nothing unless the run has `--keep-best`."""

    def __init__(
        self,
        event_store: EventStore,
        runtime_status: RuntimeStatus,
        restorer: CheckpointRestorer,
        change_detector: ChangeDetector,
    ) -> None:
        self._event_store = event_store
        self._runtime_status = runtime_status
        self._restorer = restorer
        self._change_detector = change_detector

    async def roll_back_regression(self) -> None:
        """Restore the last accepted turn if the latest evaluation is a regression."""
        run = self._event_store.run
        scoreboard = run.scoreboard
        if not (run.options.keep_best and is_regression(scoreboard.latest_evaluation)):
            return
        if scoreboard.last_accepted_turn is None:
            return
        feedback = scoreboard.feedback  # Read it first, since the restore updates the scoreboard.
        target: TurnSelector = scoreboard.last_accepted_turn
        if scoreboard.best and scoreboard.best.turn == target:
            target = "best"
        with self._runtime_status.warn_on_failure("roll a turn back"):
            request = UndoRequest(target, "keep_best")
            if self._event_store.clock.get_time() >= run.ends_at:
                request = self._build_final_request(target)
            result = await self._restorer.restore_checkpoint(request)
            note = f"{feedback}\n{format_undo_for_agent(result)}"
            self._event_store.emit_event(ev.NoteQueued(note))

    async def restore_best_turn(self) -> None:
        """Restore the best turn at the end of the run, unless that is the present state."""
        run = self._event_store.run
        scoreboard = run.scoreboard
        if not run.options.keep_best or not run.progress.has_run_worked or scoreboard.is_at_best:
            return
        target: TurnSelector | None = "best"
        if not scoreboard.best:
            if scoreboard.evaluated_revisions == run.checkpoints.revisions:
                return
            target = scoreboard.last_accepted_turn
        if target is None:
            return
        with self._runtime_status.warn_on_failure("restore the best turn"):
            await self._restorer.restore_checkpoint(self._build_final_request(target))
            note = "The run ended by going back to the files and variables of its best turn."
            self._event_store.emit_event(ev.NoteQueued(note))

    def _build_final_request(self, target: TurnSelector) -> UndoRequest:
        """Return a request that keeps the documents and plots made after `target`."""
        inputs = self._change_detector.find_dependencies().files

        def is_document(path: str) -> bool:
            return path.endswith(_DOCUMENT_SUFFIXES) and path not in inputs

        return UndoRequest(target, "keep_best", is_excluded=is_document)
