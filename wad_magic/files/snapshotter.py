"""Keeping the history of one working directory up to date with the directory itself."""

import stat
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from pathlib import Path

from wad_magic.errors import UserError
from wad_magic.files.author_grouper import AuthorGrouper, ChangeSets, ResolveAuthors
from wad_magic.files.change_finder import ChangeFinder
from wad_magic.files.content_writer import ContentWriter
from wad_magic.files.copier import Copier
from wad_magic.files.copier_process import CopyResult
from wad_magic.files.coverage import list_external_symlinks, predict_unsaved_paths
from wad_magic.files.directory_handle import DirectoryHandle
from wad_magic.files.scanner import (
    MAX_FILE_COUNT,
    SKIPPED_DIRECTORY_SIZE,
    Scanner,
    StatSignature,
    list_writable_maps,
)
from wad_magic.files.stat_cache import StatCache
from wad_magic.files.watcher import Watcher
from wad_magic.journal.events import AGENT_AUTHORS, POSSIBLE_AGENT_AUTHORS, Author
from wad_magic.settings import Wad
from wad_magic.storage.chunk_store import ChunkStore
from wad_magic.storage.eviction import MB, Evictor, RetentionPriorities
from wad_magic.storage.history import FileVersion, History, is_same_content

_SWEEP_INTERVAL_BYTES = 200 * MB  # The growth after which transient versions are evicted.
_COVERAGE_SCAN_TIMEOUT_SECONDS = 5  # The user waits for this scan.

_GetPriorities = Callable[[], RetentionPriorities]


class DirectoryLostError(UserError):
    """The working directory is no longer at the path where the run started."""


class DirectoryDeletedError(DirectoryLostError):
    """The working directory was deleted, and certainly not moved."""


class FileSnapshotter:
    """Records the changes to one working directory in its history. It is not thread-safe."""

    def __init__(
        self,
        store_directory: Path,
        working_directory: Path,
        settings: Wad,
        copier: Copier,
        watch_directory: Callable[[str], None] = lambda _: None,
        max_file_count: int = MAX_FILE_COUNT,
    ) -> None:
        """Open the history and the chunks in `store_directory`, a child of the state directory.

        `watch_directory` is called with the real path of each directory before it is listed.
        """
        self.working_directory = working_directory
        self.history = History(store_directory / "changes", FileVersion.from_fields)
        self.chunk_store = ChunkStore(store_directory / "pieces")
        self._settings = settings
        self._copier = copier
        self._watch_directory = watch_directory
        self._handle = DirectoryHandle(working_directory)
        self._watcher = Watcher(working_directory)
        state_home = store_directory.parent.parent
        self._scanner = Scanner(working_directory, state_home, self._watch_prefix, max_file_count)
        self._stat_cache = StatCache(self.history, self.chunk_store)
        self._change_finder = ChangeFinder(working_directory, self._scanner, self._stat_cache)
        self._writer = ContentWriter(working_directory, self.history, self.chunk_store, copier)
        self._grouper = AuthorGrouper(self.history, store_directory / "undo.json")
        self._used_bytes_after_sweep = self.chunk_store.used_bytes
        self._is_store_check_due = True  # The check that each current version is still stored.

    @property
    def is_known_unchanged(self) -> bool:
        """Whether it is certain, without a scan, that nothing changed since the last snapshot."""
        return self._watcher.read_touched_paths() == set() and self._handle.is_at_path()

    @property
    def was_touched(self) -> bool:
        """Whether the watcher has reported specific files since the last snapshot."""
        return bool(self._watcher.read_touched_paths())

    def has_signature(self, path: str, signature: StatSignature) -> bool:
        """Return whether the history is certain to have the version of `path` with `signature`."""
        return signature == self._stat_cache.signatures.get(path)

    def list_unprotected_paths(self) -> list[str]:
        """Return the files that have no copy, and the directories that the scan skipped."""
        versions = (
            self.history.versions_without_copy.copy()
        )  # A snapshot may be running on another thread.
        return sorted(
            path
            for path, version in versions.items()
            if stat.S_ISREG(version.mode) or version.size == SKIPPED_DIRECTORY_SIZE
        )

    def list_mapped_paths(self) -> set[str]:
        """Return the files that the kernel has mapped for writing, and could safely open."""
        return {
            path
            for path in list_writable_maps(self.working_directory)
            if not self._copier.is_locked_by_kernel(self.working_directory / path)
        }

    def compute_coverage(self, get_priorities: _GetPriorities) -> tuple[list[str], list[str], bool]:
        """Return `(unsaved_paths, external_symlinks, is_home_directory)` for the next snapshot."""
        self._is_store_check_due = True
        directory = self.working_directory
        signatures = self._scanner.scan_tree(
            self._stat_cache.signatures, _COVERAGE_SCAN_TIMEOUT_SECONDS
        )
        evictor = self._create_evictor(get_priorities)
        unsaved_paths = predict_unsaved_paths(
            directory, signatures, self.history, evictor, self.chunk_store.used_bytes
        )
        return unsaved_paths, list_external_symlinks(directory, signatures), self._scanner.is_home

    def check_directory(self) -> None:
        """Raise `DirectoryLostError` if the working directory is not at its path.

        If another directory has replaced one that was moved, this raises only once.
        """
        if self._handle.is_at_path():
            return
        self._watcher.require_full_scan()
        was_open = self._handle.is_open
        move_description = self._handle.describe_move()
        exists = self.working_directory.is_dir()
        if exists:
            self._handle.reopen_directory()
        if move_description:
            raise DirectoryLostError(move_description)
        if not exists and not was_open:
            raise DirectoryLostError(f"{self.working_directory} is missing")
        if not exists:
            raise DirectoryDeletedError(f"{self.working_directory} was deleted")

    def take_snapshot(
        self, resolve_authors: ResolveAuthors, get_priorities: _GetPriorities, is_thorough: bool
    ) -> Iterator[Author]:
        """Store what has changed, and yield each author once their change set is in the history.

        A `thorough` snapshot scans the whole tree, and retries the files that have no copy. The
        versions that may be the user's are flushed to disk before the iterator ends.
        """
        touched_paths = self._watcher.read_touched_paths()
        self._watcher.clear_touched_paths()
        try:
            if is_thorough and self._is_store_check_due:
                self._stat_cache.invalidate_incomplete_copies()
                self._is_store_check_due = False
            signatures = self._change_finder.find_changes(None if is_thorough else touched_paths)
            evictor = self._create_evictor(get_priorities, replaced_paths=signatures.keys())
            versions = self._store_changes(signatures, evictor)
            change_sets = self._grouper.group_versions(versions, resolve_authors)
            if is_thorough:
                self._retry_unsaved_files(change_sets, signatures.keys(), evictor)
            yield from self._append_change_sets(change_sets)
            self._grouper.clear_pending_undo()
        except BaseException:
            self._watcher.require_full_scan()
            raise
        self._stat_cache.update_signatures(signatures)
        sweep_threshold = self._used_bytes_after_sweep + _SWEEP_INTERVAL_BYTES
        if is_thorough and self.chunk_store.used_bytes > sweep_threshold:
            self._create_evictor(get_priorities).evict_transient_versions()
            self._used_bytes_after_sweep = self.chunk_store.used_bytes

    def add_version(self, path: str, copy_path: Path, mode: int, author: Author) -> bool:
        """Record that `path` had the content of `copy_path`. Return False if that is not new."""
        [chunks] = self._copier.store_files(self.chunk_store, [str(copy_path)])
        if not isinstance(chunks, tuple):
            raise OSError(f"{copy_path}, which is a copy of {path}, could not be stored.")
        version = FileVersion(mode, copy_path.stat().st_size, 0, 0, chunks)
        if is_same_content(version, self.history.get_current_version(path)):
            return False
        self.history.append_change_set(author, {path: version})
        self.sync_versions(chunks)
        self.invalidate_stat_cache([path])
        return True

    def store_paths(self, modes: Mapping[str, int]) -> dict[str, CopyResult]:
        """Copy the files and symlinks that are the keys of `modes`, regardless of the capacity."""
        return self._writer.store_paths(modes)

    def sync_versions(self, chunk_names: Iterable[str]) -> None:
        """Flush the chunks `chunk_names`, and the history that references them, to disk."""
        self.chunk_store.sync_chunks(set(chunk_names))
        self.history.sync_change_sets()

    def record_pending_undo(
        self, versions: Mapping[str, FileVersion | None]
    ) -> AbstractContextManager[None]:
        """Return a context in which a crash leaves the restore of `versions` attributed to undo."""
        return self._grouper.record_pending_undo(versions)

    def invalidate_stat_cache(self, paths: Collection[str]) -> None:
        """Have the next snapshot read `paths`, whose history has changed outside a snapshot."""
        self._stat_cache.invalidate_paths(paths)
        self._watcher.require_full_scan()

    def close(self) -> None:
        self._watcher.close()
        self._handle.close()

    def _watch_prefix(self, prefix: str) -> None:
        self._watcher.add_watch(prefix)
        self._watch_directory(f"{self.working_directory}/{prefix}".rstrip("/"))

    def _create_evictor(
        self, get_priorities: _GetPriorities, replaced_paths: Collection[str] = ()
    ) -> Evictor:
        store = self.chunk_store
        return Evictor(store, self.history, self._settings, get_priorities, replaced_paths)

    def _store_changes(
        self, signatures: dict[str, StatSignature | None], evictor: Evictor
    ) -> dict[str, FileVersion | None]:
        """Copy the keys of `signatures`, and return the versions that differ from the history.

        Each signature that must not be cached is replaced with None in `signatures`.
        """
        existing = {path: signature for path, signature in signatures.items() if signature}
        versions: dict[str, FileVersion | None] = dict.fromkeys(signatures)
        for path, signature in existing.items():
            if not self._stat_cache.is_trustworthy(path, signature):
                signatures[path] = None
        for path, chunks in self._writer.store_within_capacity(existing, evictor).items():
            if chunks == "missing":
                signatures[path] = None
            else:
                versions[path] = FileVersion(*existing[path], chunks)
        return {
            path: version
            for path, version in versions.items()
            if not is_same_content(version, self.history.get_current_version(path))
        }

    def _retry_unsaved_files(
        self, change_sets: ChangeSets, changed_paths: Collection[str], evictor: Evictor
    ) -> None:
        """Copy unchanged files that have no copy, and add them to their authors' `change_sets`."""
        for path in self.list_unprotected_paths():
            change = self.history.latest_changes[path]
            if change.new and path not in changed_paths and stat.S_ISREG(change.new.mode):
                version = self._writer.retry_copy(path, change.new, evictor)
                if version:
                    change_sets[change.author][path] = version

    def _append_change_sets(self, change_sets: ChangeSets) -> Iterator[Author]:
        """Append `change_sets` and yield their authors. Flush those that are not the agent's."""
        other_authors = [author for author in change_sets if author not in AGENT_AUTHORS]
        chunk_names: set[str] = set()
        for author in other_authors:
            for version in change_sets[author].values():
                if version and version.chunks:
                    chunk_names.update(version.chunks)
        self.chunk_store.sync_chunks(chunk_names)
        # The agent's come first, so that the other authors' checkpoints include them.
        ordered_authors = sorted(change_sets, key=lambda a: (a not in POSSIBLE_AGENT_AUTHORS, a))
        for author in ordered_authors:
            self.history.append_change_set(author, change_sets[author], requester="recovery")
            yield author
        if other_authors:
            self.history.sync_change_sets()
