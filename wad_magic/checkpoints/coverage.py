"""Telling the user, before a run starts, what its checkpoints will not cover."""

import asyncio
from functools import partial
from pathlib import Path

from wad_magic.attribution.resolver import AuthorResolver
from wad_magic.checkpoints.file_tracker import (
    CHECKPOINTS_DISABLED_MESSAGE,
    FileTracker,
    describe_unprotected_paths,
)
from wad_magic.checkpoints.retention import compute_priorities
from wad_magic.checkpoints.variable_tracker import VariableTracker
from wad_magic.errors import UserError
from wad_magic.journal.event_store import EventStore
from wad_magic.settings import Wad
from wad_magic.util.formatting import format_list
from wad_magic.util.text import replace_surrogates


class CoverageChecker:
    """Scans the working directory, and takes the first snapshot of the variables."""

    def __init__(
        self,
        event_store: EventStore,
        settings: Wad,
        authors: AuthorResolver,
        file_tracker: FileTracker,
        variables: VariableTracker,
    ) -> None:
        self._event_store = event_store
        self._settings = settings
        self._authors = authors
        self._file_tracker = file_tracker
        self._variables = variables

    async def collect_coverage_warnings(self, directory: str) -> str:
        """Return warnings about what undo cannot restore in `directory` and in the namespace."""
        try:
            file_warnings = await self._collect_file_warnings(directory)
        except (UserError, OSError) as error:
            file_warnings = f"No checkpoints, so no undo: {error}"
        variable_warnings = await self._variables.start_run()
        return replace_surrogates(f"{file_warnings}\n{variable_warnings}".strip())

    async def _collect_file_warnings(self, directory: str) -> str:
        if not self._settings.checkpoints:
            raise UserError(CHECKPOINTS_DISABLED_MESSAGE)
        self._file_tracker.snapshotters.start_copier()
        async with self._file_tracker.lock:
            await self._file_tracker.attach_directory(directory)
            return await asyncio.to_thread(self._scan_directory, directory)

    def _scan_directory(self, directory: str) -> str:
        snapshotter = self._file_tracker.snapshotters.open_snapshotter(directory)
        get_priorities = partial(compute_priorities, self._event_store, Path(directory))
        unsaved_paths, external_links, is_home = snapshotter.compute_coverage(get_priorities)
        other_runs = self._authors.activity_file.find_overlapping_runs(Path(directory))
        notebook_names = sorted(
            Path(run.notebook).name or "a kernel with no notebook" for run in other_runs
        )
        lines = [
            describe_unprotected_paths(unsaved_paths),
            self._authors.describe_missing_evidence(),
        ]
        if external_links:
            link_list = format_list(external_links)
            lines.append(f"Not protected by undo (links to elsewhere): {link_list}")
        if is_home:
            lines.append("Not protected by undo: the hidden files of your home directory")
        if notebook_names:
            lines.append(
                "This directory is shared with another notebook's run "
                f"({format_list(notebook_names)}). Undo here leaves its files alone."
            )
        return "\n".join(filter(None, lines))
