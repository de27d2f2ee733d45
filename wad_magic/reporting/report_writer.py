"""Writing a run as a notebook: the result, the turn table, and then each turn as runnable cells."""

import asyncio
import hashlib
import json
from datetime import datetime
from pathlib import Path

from wad_magic.checkpoints.snapshotters import SnapshotterRegistry
from wad_magic.checkpoints.turns import TurnHistory
from wad_magic.checkpoints.variable_tracker import VariableTracker
from wad_magic.errors import UserError
from wad_magic.journal import events as ev
from wad_magic.journal.event_store import EventStore
from wad_magic.journal.run import Run
from wad_magic.reporting.notebook_cells import Cell
from wad_magic.reporting.report_summary import build_summary_cells
from wad_magic.reporting.report_transcript import TranscriptBuilder


class ReportWriter:
    """Writes the report of the latest run."""

    def __init__(
        self, event_store: EventStore, snapshotters: SnapshotterRegistry, variables: VariableTracker
    ) -> None:
        self._event_store = event_store
        self._snapshotters = snapshotters
        self._variables = variables

    async def write_report(self, path: Path | None = None) -> Path:
        """Write the report to `path`, which must not exist, and return the path written.

        By default it replaces the run's previous default report, unless that has been edited.
        """
        written_path, digest = await asyncio.to_thread(self._write_notebook, path)
        self._event_store.emit_event(ev.ReportWritten(str(written_path), "" if path else digest))
        return written_path

    def _write_notebook(self, path: Path | None) -> tuple[Path, str]:
        """Return the path and the SHA-256 digest of the written file."""
        run = self._event_store.run
        content = _serialize_notebook(self._build_cells())
        replaced_path = None if path else _find_unedited_report(run)
        path = path or replaced_path or _choose_unused_path(run)
        try:
            with path.open("wb" if replaced_path else "xb") as file:
                file.write(content)
        except FileExistsError:
            raise UserError(f"{path} exists already. Name another file, or none.") from None
        except OSError as error:
            raise UserError(f"Cannot write {path}: {error.strerror}.") from None
        return path, hashlib.sha256(content).hexdigest()

    def _build_cells(self) -> list[Cell]:
        event_store = self._event_store
        history = TurnHistory(event_store.journal)
        store_directory = self._snapshotters.get_store_directory(event_store.run.working_directory)
        transcript_builder = TranscriptBuilder(event_store, store_directory, history)
        return [
            *build_summary_cells(event_store, self._snapshotters, self._variables, history),
            *transcript_builder.build_cells(),
        ]


def _serialize_notebook(cells: list[Cell]) -> bytes:
    kernelspec = {"name": "python3", "display_name": "Python 3", "language": "python"}
    notebook = {
        "nbformat": 4,
        "nbformat_minor": 5,
        "metadata": {"kernelspec": kernelspec, "language_info": {"name": "python"}},
        "cells": [
            {"id": f"wad-{index}", "metadata": {}} | cell for index, cell in enumerate(cells)
        ],
    }
    return json.dumps(notebook, indent=1).encode()


def _find_unedited_report(run: Run) -> Path | None:
    """Return the path of the run's previous report, if its content is unchanged."""
    path = Path(run.report_path)
    try:
        digest = hashlib.sha256(path.read_bytes()).hexdigest()
    except OSError:  # The run has no report, or the user has moved it.
        return None
    return path if digest == run.report_digest else None


def _choose_unused_path(run: Run) -> Path:
    directory = Path(run.working_directory)
    stem = f"wad-report-{datetime.fromtimestamp(run.start_time):%Y-%m-%d-%H%M}"
    path = directory / f"{stem}.ipynb"
    copy_number = 1
    while path.exists():
        copy_number += 1
        path = directory / f"{stem}-{copy_number}.ipynb"
    return path
