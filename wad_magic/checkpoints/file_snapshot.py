"""The blocking part of a snapshot of the working directory, which runs on a worker thread."""

from collections.abc import Collection
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from wad_magic.attribution.resolver import AuthorResolver
from wad_magic.checkpoints.file_changes import is_change_visible
from wad_magic.checkpoints.overwrite_guard import OverwriteGuard
from wad_magic.checkpoints.retention import compute_priorities
from wad_magic.checkpoints.snapshotters import SnapshotterRegistry
from wad_magic.files.scanner import is_excluded_path, list_writable_maps
from wad_magic.files.snapshotter import DirectoryDeletedError, FileSnapshotter
from wad_magic.journal.event_store import EventStore
from wad_magic.journal.events import POSSIBLE_AGENT_AUTHORS, Author
from wad_magic.storage.history import is_directory


@dataclass(frozen=True)
class SnapshotOptions:
    """How to take one snapshot of the files."""

    is_thorough: bool = False  # Scan the whole directory instead of relying on the watcher.
    pinned_revision: str = ""  # It must not be evicted.
    is_outside_turn: bool = False  # No turn's checkpoint will include what the agent changed.


@dataclass
class SnapshotResult:
    """The revisions that one snapshot of the files produced."""

    revision: str = ""  # Empty if the snapshot did not complete.
    agent_revision: str = ""  # Without the change sets of other authors that follow the agent's.
    failure: Exception | None = None
    # The author and revision of each change set that needs a checkpoint of its own.
    pending_checkpoints: list[tuple[Author, str]] = field(default_factory=list)


class SnapshotWriter:
    """Appends the changes in the working directory to its history, one change set per author."""

    def __init__(
        self,
        event_store: EventStore,
        authors: AuthorResolver,
        snapshotters: SnapshotterRegistry,
        overwrite_guard: OverwriteGuard,
    ) -> None:
        self._event_store = event_store
        self._authors = authors
        self._snapshotters = snapshotters
        self._overwrite_guard = overwrite_guard

    def write_snapshot(
        self, options: SnapshotOptions, user_saved_paths: frozenset[str], result: SnapshotResult
    ) -> None:
        """Take a snapshot. `result` is updated in place, so that an exception loses no progress."""
        snapshotter = self._snapshotters.open_snapshotter(self._event_store.run.working_directory)
        history = snapshotter.history
        reports = self._event_store.state.reports
        try:
            snapshotter.check_directory()
        except DirectoryDeletedError as error:
            if not self._authors.has_pending_activity:
                raise
            result.failure = error  # The agent may have deleted it, so record that for undo.
        get_priorities = partial(
            compute_priorities,
            self._event_store,
            snapshotter.working_directory,
            options.pinned_revision,
            keeps_latest=not options.is_thorough,
        )
        resolve_authors = partial(self._resolve_authors, snapshotter, user_saved_paths, options)
        self._store_rescued_files(snapshotter, result)
        result.agent_revision = history.revision
        for author in snapshotter.take_snapshot(
            resolve_authors, get_priorities, options.is_thorough
        ):
            if author in POSSIBLE_AGENT_AUTHORS:
                result.agent_revision = history.revision
            if _needs_checkpoint(author, options) and _has_visible_change(snapshotter, reports):
                result.pending_checkpoints.append((author, history.revision))
        result.revision = history.revision

    def _store_rescued_files(self, snapshotter: FileSnapshotter, result: SnapshotResult) -> None:
        """Move the copies that were made just before an overwrite into the history."""
        directory = snapshotter.working_directory
        for rescued_file, author in self._authors.list_rescued_files():
            path = Path(rescued_file.path)
            if not path.is_relative_to(directory):
                continue
            if not is_excluded_path(path, directory):
                is_new_version = snapshotter.add_version(
                    str(path.relative_to(directory)), rescued_file.copy, rescued_file.mode, author
                )
                if is_new_version:
                    result.pending_checkpoints.append((author, snapshotter.history.revision))
            rescued_file.delete_copy()

    def _resolve_authors(
        self,
        snapshotter: FileSnapshotter,
        user_saved_paths: frozenset[str],
        options: SnapshotOptions,
        paths: Collection[str],
    ) -> dict[str, Author]:
        mapped_paths: Collection[str] = ()
        if options.is_thorough:
            mapped_paths = list_writable_maps(snapshotter.working_directory)
        # The user may have saved more files since this snapshot began.
        user_saved_paths |= self._overwrite_guard.user_saved_paths
        authors = self._authors.resolve_authors(paths, mapped_paths, user_saved_paths)
        if options.is_outside_turn:
            return {
                path: "job" if author == "agent" else author for path, author in authors.items()
            }
        return authors


def _needs_checkpoint(author: Author, options: SnapshotOptions) -> bool:
    """Return False if the checkpoint of a turn or an undo will cover a change set of `author`."""
    if author == "unknown":
        return options.is_outside_turn
    return author not in ("agent", "undo")


def _has_visible_change(snapshotter: FileSnapshotter, reports: Collection[str]) -> bool:
    """Return whether the latest change set has a visible change whose result is no directory."""
    end = snapshotter.history.end_position
    return any(
        is_change_visible(change, snapshotter.working_directory, reports)
        and not is_directory(change.new)
        for [change] in snapshotter.history.group_changes_by_path(end - 1, end).values()
    )
