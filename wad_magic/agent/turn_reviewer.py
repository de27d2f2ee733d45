"""Reviewing a finished turn: protection, evaluation, a checkpoint, and any rollback."""

from wad_magic.checkpoints.file_tracker import FileTracker
from wad_magic.checkpoints.manager import CheckpointManager
from wad_magic.checkpoints.protection import PathProtector
from wad_magic.evaluation.evaluator import Evaluator
from wad_magic.evaluation.rollback import BestTurnKeeper
from wad_magic.journal import events as ev
from wad_magic.journal.event_store import EventStore
from wad_magic.journal.runtime_status import RuntimeStatus


class TurnReviewer:
    """Also reviews the state before the first turn, which is checkpoint 0."""

    def __init__(
        self,
        event_store: EventStore,
        runtime_status: RuntimeStatus,
        file_tracker: FileTracker,
        protection: PathProtector,
        checkpoints: CheckpointManager,
        evaluator: Evaluator,
        rollback: BestTurnKeeper,
    ) -> None:
        self._event_store = event_store
        self._runtime_status = runtime_status
        self._file_tracker = file_tracker
        self._protection = protection
        self._checkpoints = checkpoints
        self._evaluator = evaluator
        self._rollback = rollback

    async def save_baseline(self) -> None:
        """Save checkpoint 0 if the run has none, and evaluate it, since it could be the best."""
        run = self._event_store.run
        self._runtime_status.set_activity("starting", "Saving a checkpoint")
        await self._checkpoints.save_initial_checkpoint()
        await self._protection.protect_new_names()
        needs_evaluation = run.options.score or (run.options.keep_best and run.options.check)
        if (
            run.progress.turn_number == 0
            and needs_evaluation
            and not run.scoreboard.evaluated_revisions
        ):
            await self._save_evaluated_checkpoint()

    async def review_turn(self) -> None:
        """Evaluate and save the open turn, unless it did no work."""
        if self._event_store.run.progress.has_turn_worked:
            await self._save_evaluated_checkpoint()

    async def _save_evaluated_checkpoint(self) -> None:
        run = self._event_store.run
        await self._file_tracker.require_directory()
        await self._protection.revert_protected_changes()
        if run.progress.turn_number and (run.options.check or run.options.score):
            # Save the turn first, because the evaluation may never finish.
            await self._checkpoints.save_checkpoint(
                run.progress.turn_number, "agent", is_provisional=True
            )
        evaluation = await self._evaluator.evaluate_turn()
        self._runtime_status.set_activity("reviewing", "Saving a checkpoint")
        await self._checkpoints.save_checkpoint(run.progress.turn_number, "agent", evaluation)
        if evaluation:
            self._check_target()
            await self._rollback.roll_back_regression()

    def _check_target(self) -> None:
        """Emit `TargetReached` for a new best only: the user may have extended a finished run."""
        run = self._event_store.run
        is_new_best = (
            run.scoreboard.best
            and run.scoreboard.best.turn == run.progress.turn_number
            and not run.has_reached_target
        )
        if run.deadline and is_new_best and run.meets_target(run.options):
            self._event_store.emit_event(ev.TargetReached())
