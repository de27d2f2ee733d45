"""Opening the file history of each working directory."""

import hashlib
import shutil
import threading
from collections.abc import Callable
from pathlib import Path

from wad_magic.checkpoints.retention import read_checkpoint_events
from wad_magic.files.copier import Copier
from wad_magic.files.git_migration import import_checkpoints
from wad_magic.files.snapshotter import FileSnapshotter
from wad_magic.journal import events as ev
from wad_magic.journal.event_store import EventStore
from wad_magic.settings import Wad


class SnapshotterRegistry:
    """Owns one `FileSnapshotter` for each working directory."""

    def __init__(
        self,
        event_store: EventStore,
        settings: Wad,
        copier: Copier,
        watch_directory: Callable[[str], None],
    ) -> None:
        self._event_store = event_store
        self._settings = settings
        self._copier = copier
        self._watch_directory = watch_directory
        self._snapshotters: dict[str, FileSnapshotter] = {}
        self._lock = threading.Lock()

    def start_copier(self) -> None:
        """Start the copier process early, to hide its startup time."""
        self._copier.start_process()

    def get_open_snapshotter(self, directory: str) -> FileSnapshotter | None:
        """Return the snapshotter of `directory` without blocking, or None if it is not open."""
        return self._snapshotters.get(directory)

    def get_store_directory(self, directory: str) -> Path:
        """Return where the history and the chunks of the working directory `directory` are."""
        digest = hashlib.sha256(bytes(Path(directory))).hexdigest()[:12]
        return self._event_store.state_directory / f"files-{digest}"

    def open_snapshotter(self, directory: str) -> FileSnapshotter:
        """Return the snapshotter of `directory`.

        The first call reads the whole history, so make it on a worker thread.
        """
        with self._lock:
            if directory not in self._snapshotters:
                store_directory = self.get_store_directory(directory)
                if not store_directory.exists():
                    self._create_store(store_directory, Path(directory))
                self._snapshotters[directory] = FileSnapshotter(
                    store_directory,
                    Path(directory),
                    self._settings,
                    self._copier,
                    self._watch_directory,
                )
            return self._snapshotters[directory]

    def close(self) -> None:
        for snapshotter in self._snapshotters.values():
            snapshotter.close()
        self._copier.close()

    def _create_store(self, store_directory: Path, directory: Path) -> None:
        """Create `store_directory` atomically, importing any git checkpoints of format 1."""
        git_checkpoints = self._list_git_checkpoints(directory)
        digest = store_directory.name.removeprefix("files-")
        git_directory = self._event_store.state_directory / f"checkpoints-{digest}.git"
        draft_directory = store_directory.with_suffix(".draft")
        shutil.rmtree(draft_directory, ignore_errors=True)
        draft_directory.mkdir(mode=0o700)
        (draft_directory / "changes").mkdir(mode=0o700)
        import_checkpoints(git_directory, git_checkpoints, directory, draft_directory)
        draft_directory.rename(store_directory)

    def _list_git_checkpoints(self, directory: Path) -> list[tuple[ev.Author, str]]:
        """Return the author and token of each revision of format 1 that the journal names."""
        checkpoints: dict[int, tuple[ev.Author, str]] = {}
        for _run, event in read_checkpoint_events(self._event_store, directory):
            author: ev.Author
            match event:
                case ev.CheckpointRestored():
                    author = "undo"
                case ev.CheckpointSaved(author="undo"):  # The user's files before an undo.
                    author = "user"
                case ev.CheckpointSaved():
                    author = event.author
                case _:
                    continue
            position, _, token = event.revisions.get("files", "").partition(":")
            if ":" in token:  # Only the tokens of format 1 contain a colon.
                checkpoints.setdefault(int(position), (author, token))
        return list(checkpoints.values())
