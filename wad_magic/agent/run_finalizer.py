"""Finalizing a paused or ended run: the last checkpoint, the rollback and the report."""

from wad_magic.agent.process_terminator import ProcessTerminator
from wad_magic.checkpoints.manager import CheckpointManager
from wad_magic.evaluation.rollback import BestTurnKeeper
from wad_magic.journal.event_store import EventStore
from wad_magic.journal.runtime_status import RuntimeStatus
from wad_magic.reporting.report_writer import ReportWriter


class RunFinalizer:
    """Each method is idempotent, so a new kernel can repeat one that a crash interrupted."""

    def __init__(
        self,
        event_store: EventStore,
        runtime_status: RuntimeStatus,
        terminator: ProcessTerminator,
        checkpoints: CheckpointManager,
        rollback: BestTurnKeeper,
        report_writer: ReportWriter,
    ) -> None:
        self._event_store = event_store
        self._runtime_status = runtime_status
        self._terminator = terminator
        self._checkpoints = checkpoints
        self._rollback = rollback
        self._report_writer = report_writer

    async def finalize_run(self) -> None:
        """Save the work of a run that has just paused or ended."""
        run = self._event_store.run
        if run.end:
            await self._terminator.terminate_and_collect_jobs("when the run ended")
        await self._checkpoints.save_open_turn(ends_turn=bool(run.end))
        await self.save_late_changes()
        if run.end is None:
            return
        if run.end.blocker != "no_kernel":
            await self._rollback.restore_best_turn()
        if (
            run.progress.has_run_worked
            or run.report_path
            or (run.progress.step_count and run.end.cause == "deadline")
        ):
            with self._runtime_status.warn_on_failure("write the report"):
                await self._report_writer.write_report()

    async def save_late_changes(self) -> None:
        """Save what the agent's processes wrote after its last turn."""
        await self._checkpoints.save_late_changes()
