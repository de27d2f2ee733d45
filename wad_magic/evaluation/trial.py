"""Trying the agent's proposed cells in a job, on a copy of the run's initial state."""

import asyncio
import tempfile
from pathlib import Path

from wad_magic.checkpoints.file_tracker import FileTracker
from wad_magic.checkpoints.turns import TurnHistory
from wad_magic.errors import UserError
from wad_magic.files.export import export_files
from wad_magic.jobs.manager import JobManager
from wad_magic.jobs.variable_transfer import VariableTransfer
from wad_magic.journal import events as ev
from wad_magic.journal.event_store import EventStore
from wad_magic.util.text import relocate_paths

_SCORING_CELL = "import wad_magic.evaluation.trial_score as _trial\n_trial.report_score((\n{}\n))"


class TrialRunner:
    """Exports checkpoint 0 to a scratch directory, and queues the job that works there."""

    def __init__(
        self,
        event_store: EventStore,
        file_tracker: FileTracker,
        transfer: VariableTransfer,
        jobs: JobManager,
    ) -> None:
        self._event_store = event_store
        self._file_tracker = file_tracker
        self._transfer = transfer
        self._jobs = jobs

    async def start_trial(self, cells: list[str]) -> str:
        """Queue a job that runs `cells` and then the score. Return the message for the agent."""
        run = self._event_store.run
        job = self._jobs.create_job_directory()
        turns = await asyncio.to_thread(TurnHistory, self._event_store.journal)
        _, revisions = turns.get_checkpoint(0)
        if "variables" not in revisions:
            raise UserError("The variables were not saved at the start, so nothing can be tried.")
        scratch_directory = await self._export_files(revisions["files"])
        sources = [*cells, _SCORING_CELL.format(run.options.score)] if run.options.score else cells
        spec = self._transfer.export_revision(job, revisions["variables"], "") | {
            "directory": scratch_directory,
            "scratch": scratch_directory,
            "cells": [
                relocate_paths(source, run.working_directory, scratch_directory)
                for source in sources
            ],
            "timeout": 0,
        }
        self._event_store.emit_event(ev.CellsProposed(cells, int(job.path.name)))
        return self._jobs.enqueue_job(job, "python", "# A trial of the proposed cells", spec)

    async def _export_files(self, revision: str) -> str:
        """Return a new temporary directory that holds the files of `revision`."""
        snapshotter = self._file_tracker.snapshotters.open_snapshotter(
            self._event_store.run.working_directory
        )
        scratch_directory = Path(tempfile.mkdtemp(prefix="wad-trial-")).resolve()
        async with self._file_tracker.lock:
            await asyncio.to_thread(
                export_files,
                snapshotter.history,
                snapshotter.chunk_store,
                revision,
                scratch_directory,
            )
        return str(scratch_directory)
