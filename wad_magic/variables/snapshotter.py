"""Taking snapshots of the namespace into the variable history, and restoring variables from it."""

import gc
import os
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

from wad_magic.errors import UserError
from wad_magic.journal.events import AGENT_AUTHORS, Author
from wad_magic.redaction import Redactor
from wad_magic.settings import Wad
from wad_magic.storage.chunk_store import ChunkStore, MissingChunkError
from wad_magic.storage.eviction import MB, Evictor, RetentionPriorities
from wad_magic.storage.history import History, UndoRequester
from wad_magic.util.loggers import get_logger
from wad_magic.util.text import get_first_line
from wad_magic.variables import process_state
from wad_magic.variables.groups import GroupLoader, check_store_permissions
from wad_magic.variables.rebuild import Pickled
from wad_magic.variables.recovery_markers import RecoveryMarkers
from wad_magic.variables.restore_plan import get_versions_at
from wad_magic.variables.scanner import NamespaceScanner, TimeoutGuard
from wad_magic.variables.version import VariableVersion
from wad_magic.variables.version_writer import VersionWriter

_EVICTION_INTERVAL_BYTES = 200 * MB
_INTERRUPTED_REASON = "you interrupted the loading"
_logger = get_logger(__name__)


@dataclass
class LoadResult:
    """The names that were restored or deleted, and the reason that each other one failed."""

    restored: list[str] = field(default_factory=list)
    deleted: list[str] = field(default_factory=list)
    failed: dict[str, str] = field(default_factory=dict)


@dataclass
class NamespaceSource:
    """What the snapshotter needs from the kernel."""

    namespace: dict[str, Any]
    get_variables: Callable[[], dict[str, Any]]  # Excludes IPython's own names.
    kernel_id: str
    redactor: Redactor


class VariableSnapshotter:
    """Owns the variable history and its chunk store, both in `directory`.

    The token of each change set starts with the id of the kernel that created it.
    """

    def __init__(
        self,
        directory: Path,
        kernel: NamespaceSource,
        settings: Wad,
        get_priorities: Callable[[], RetentionPriorities],
    ) -> None:
        self._history_directory = directory / "changes"
        for path in (directory, self._history_directory):
            path.mkdir(mode=0o700, exist_ok=True)
        self.history = History(self._history_directory, VariableVersion.from_fields)
        self.chunk_store = ChunkStore(directory / "pieces")
        self._kernel = kernel
        self._create_evictor = partial(
            Evictor,
            self.chunk_store,
            self.history,
            settings,
            get_priorities,
            keeps_user_versions=False,
        )
        self._scanner = NamespaceScanner(kernel.namespace)
        self._version_writer = VersionWriter(
            self.history, self.chunk_store, self._create_evictor, kernel.redactor, kernel.kernel_id
        )
        self._markers = RecoveryMarkers(directory)
        self._used_bytes_after_eviction = self.chunk_store.used_bytes
        # The classes of the live objects at the last snapshot, by their pickles.
        self._classes: WeakValueDictionary[Pickled, type] = WeakValueDictionary()
        self._attempted_lazy_imports: set[object] = set()
        self._unsynced_user_chunks: set[str] = set()
        token = self.history.last_token
        self.is_from_another_kernel = bool(token) and not token.startswith(f"{kernel.kernel_id}-")
        if self.is_from_another_kernel and not self._markers.read_recovery_point():
            snapshot_time = self._history_directory.stat().st_mtime
            self._markers.write_recovery_point(self.history.end_position, snapshot_time)

    @property
    def crashing_groups(self) -> list[str]:
        """The manifest chunk of each group that a kernel was loading when it died."""
        return self._markers.read_crashing_groups()

    def get_unrecovered_variables(self) -> tuple[dict[str, VariableVersion], float]:
        """Return an earlier kernel's variables and their time, until they are discarded."""
        recovery_point = self._markers.read_recovery_point()
        if not recovery_point:
            return {}, 0.0
        position, snapshot_time = recovery_point
        versions = get_versions_at(self.history, position)
        versions |= get_versions_at(self.history, self.history.end_position)
        return versions, snapshot_time

    def discard_unrecovered_variables(self) -> None:
        self._markers.delete_recovery_point()

    def sync_user_versions(self) -> None:
        """Flush the user's versions to disk, before the agent's code can change the variables."""
        if self._unsynced_user_chunks:
            store = self.chunk_store
            chunks = [chunk for chunk in self._unsynced_user_chunks if store.has_chunks([chunk])]
            store.sync_chunks(chunks)
            self.history.sync_change_sets()
            self._unsynced_user_chunks.clear()

    def take_snapshot(
        self,
        author: Author,
        pickle_timeout: TimeoutGuard,
        loaded: Collection[str],
        contested: Collection[str],
        requester: UndoRequester,
    ) -> None:
        """Store the variables that have changed, and attribute the changes to `author`.

        The names in `loaded` have just been restored. Either the user's code or the agent's may
        have changed those in `contested`.
        """
        process_state.resolve_lazy_imports(self._kernel.namespace, self._attempted_lazy_imports)
        with _suspend_gc_and_warnings():
            values = self._kernel.get_variables()
            values |= process_state.capture_process_state(values)
            scan = self._scanner.scan_variables(values, pickle_timeout)
            self._version_writer.record_loaded_variables(loaded, scan)
            versions = self._version_writer.write_changes(values, scan, author)
        self._classes = WeakValueDictionary(
            (packed.pickled, value)
            for value, packed in scan.packer.nested_pickles.values()
            if packed and isinstance(value, type)
        )
        self._record_changes(versions, author, contested, requester)
        self.is_from_another_kernel = False
        os.utime(self._history_directory)  # Its mtime is the time of the last snapshot.
        if self.chunk_store.used_bytes > self._used_bytes_after_eviction + _EVICTION_INTERVAL_BYTES:
            self._create_evictor(()).evict_transient_versions()
            self._used_bytes_after_eviction = self.chunk_store.used_bytes

    def create_loader(self, replacing: Collection[str] = ()) -> GroupLoader:
        """Return a loader that reuses the classes of the variables that are not in `replacing`."""
        check_store_permissions(self.chunk_store.directory)
        variables = self._kernel.get_variables()
        retained_values = [value for name, value in variables.items() if name not in replacing]
        classes: Mapping[Pickled, type] = self._classes if replacing else {}
        return GroupLoader(self.chunk_store, self._kernel.namespace, retained_values, classes)

    def restore_variables(
        self, versions: Mapping[str, VariableVersion | None], requester: UndoRequester
    ) -> LoadResult:
        """Bind each of `versions` that loads, and delete the variables whose version is None.

        Call `take_snapshot` afterwards, with the restored names as `loaded`.
        """
        crashing_groups = self.crashing_groups if requester == "recovery" else []
        try:
            loader = self.create_loader(replacing=versions)
        except UserError as error:
            return LoadResult(failed=dict.fromkeys(versions, str(error)))
        result, values = self._load_versions(versions, loader, crashing_groups)
        self._kernel.namespace.update(values)
        for name in result.deleted:
            self._kernel.namespace.pop(name, None)
        changed_versions = {name: versions[name] for name in result.restored + result.deleted}
        self._append_change_set("undo", changed_versions, requester)
        return result

    def _load_versions(
        self,
        versions: Mapping[str, VariableVersion | None],
        loader: GroupLoader,
        crashing_groups: Collection[str],
    ) -> tuple[LoadResult, dict[str, Any]]:
        """Apply the pseudo-variables, and return the result with the values that must be bound."""
        result = LoadResult()
        values: dict[str, Any] = {}
        was_interrupted = False
        # The imports go first, since the other pickles may need their paths.
        for name in sorted(versions, key=lambda name: name != process_state.IMPORTS_NAME):
            version = versions[name]
            if version is None:
                result.deleted.append(name)
            elif was_interrupted:
                result.failed[name] = _INTERRUPTED_REASON
            elif not version.chunks:
                result.failed[name] = version.save_error
            elif version.chunks[0] in crashing_groups:
                result.failed[name] = "loading it killed the kernel"
            else:
                try:
                    with _suspend_gc_and_warnings(), self._markers.mark_loading(version.chunks[0]):
                        values[name] = loader.load_group(version.chunks)[name]
                        if name in process_state.PSEUDO_VARIABLE_NAMES:
                            process_state.restore_process_state(name, values.pop(name))
                    result.restored.append(name)
                except KeyboardInterrupt:  # The undo must still report what it did.
                    was_interrupted = True
                    result.failed[name] = _INTERRUPTED_REASON
                except (Exception, SystemExit) as error:
                    _logger.debug("Could not load %s", name, exc_info=True)
                    result.failed[name] = self._kernel.redactor(describe_load_error(error))
        return result, values

    def _record_changes(
        self,
        versions: Mapping[str, VariableVersion | None],
        default_author: Author,
        contested: Collection[str],
        requester: UndoRequester,
    ) -> None:
        """Append `versions` to the history, in one change set for each author."""
        change_sets: dict[Author, dict[str, VariableVersion | None]] = {}
        for name, version in versions.items():
            author = default_author
            if self._is_caused_by_restart(name, version):
                author = "restart"
            elif name in contested:
                author = "unknown"
            change_sets.setdefault(author, {})[name] = version
            is_pseudo_variable = name in process_state.PSEUDO_VARIABLE_NAMES
            if version and author in ("user", "unknown") and not is_pseudo_variable:
                self._unsynced_user_chunks.update(version.chunks or ())
        if self.is_from_another_kernel and not change_sets:
            change_sets[default_author] = {}  # Its token records that this kernel has taken over.
        for author, change_set in change_sets.items():
            self._append_change_set(author, change_set, requester)

    def _is_caused_by_restart(self, name: str, version: VariableVersion | None) -> bool:
        """Return whether a restart lost `name` or a cell recreated it; undo keeps neither."""
        if not self.is_from_another_kernel:
            return False
        if version is None or name in process_state.PSEUDO_VARIABLE_NAMES:
            return True
        last_change = self.history.latest_changes.get(name)
        return last_change is not None and last_change.author in (*AGENT_AUTHORS, "restart", "undo")

    def _append_change_set(
        self,
        author: Author,
        versions: Mapping[str, VariableVersion | None],
        requester: UndoRequester,
    ) -> None:
        token = f"{self._kernel.kernel_id}-{self.history.end_position}"
        self.history.append_change_set(author, versions, token, requester)


def describe_load_error(error: BaseException) -> str:
    """Return the reason, for the user or the agent, that a variable could not be loaded."""
    if isinstance(error, MissingChunkError):
        return f"its copy is gone, as happens when the store fills up ({error.filename})"
    return str(error) if isinstance(error, UserError) else get_first_line(repr(error), 200)


@contextmanager
def _suspend_gc_and_warnings() -> Iterator[None]:
    """Disable garbage collection, which would double the time, and hide warnings from the user."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        if was_enabled:
            gc.enable()
