"""Converting the git checkpoints of journal format 1 to a file history."""

import io
import json
import os
import stat
import subprocess
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

from wad_magic.files.git import run_git
from wad_magic.files.scanner import read_signature
from wad_magic.journal.events import Author
from wad_magic.storage.chunk_store import ChunkStore, split_file
from wad_magic.storage.history import FileVersion, History, is_same_content, list_parents

_VERSION_WITHOUT_COPY = FileVersion(stat.S_IFREG | 0o644, 0, 0, 0, None)
_DEFAULT_DIRECTORY_MODE = stat.S_IFDIR | 0o755
_GIT_SYMLINK_MODE = "120000"


def import_checkpoints(
    repository: Path,
    checkpoints: Iterable[tuple[Author, str]],
    working_directory: Path,
    store_directory: Path,
) -> None:
    """Append a change set to the history in `store_directory` for each of `checkpoints`.

    A checkpoint is an author and "TREE:NOTES", the ids of two objects in `repository`. That string
    becomes the token of its change set.
    """
    history = History(store_directory / "changes", FileVersion.from_fields)
    store = ChunkStore(store_directory / "pieces")
    reader = _CheckpointReader(repository, working_directory, store)
    read_versions = lru_cache(maxsize=2)(reader.read_versions)
    for author, token in checkpoints:
        versions = read_versions(token) if repository.exists() else None
        changed_versions = None
        if versions is not None:
            changed_versions = {
                path: versions.get(path)
                for path in {*versions, *history.latest_changes}
                if not is_same_content(versions.get(path), history.get_current_version(path))
            }
        history.append_change_set(author, changed_versions, token=token)


class _CheckpointReader:
    """Reads checkpoints from a git repository, and copies their blobs into a chunk store."""

    def __init__(self, repository: Path, working_directory: Path, store: ChunkStore) -> None:
        self._repository = repository
        self._working_directory = working_directory
        self._store = store
        self._copied_blobs: dict[tuple[str, int], FileVersion] = {}

    def read_versions(self, token: str) -> dict[str, FileVersion] | None:
        """Return the versions in the checkpoint `token` by path, or None if it was evicted."""
        tree_id, notes_id = token.split(":")
        tree_result = self._run_git("ls-tree", "-rz", tree_id)
        notes_result = self._run_git("cat-file", "blob", notes_id)
        if tree_result.returncode or notes_result.returncode:
            return None
        notes = json.loads(notes_result.stdout)
        versions = dict.fromkeys(notes["unsaved"], _VERSION_WITHOUT_COPY)
        for entry in os.fsdecode(tree_result.stdout).split("\0")[:-1]:
            metadata, path = entry.split("\t", 1)
            git_mode, _, blob_id = metadata.split()
            default_mode = int(git_mode, 8)
            if git_mode == _GIT_SYMLINK_MODE:
                default_mode |= 0o777
            versions[path] = self._copy_blob(blob_id, notes["modes"].get(path, default_mode))
        empty_directories = notes["empty_folders"]
        directories = set(empty_directories)
        for path in (*versions, *empty_directories):
            directories.update(list_parents(path))
        return versions | {path: self._build_directory_version(path) for path in directories}

    def _copy_blob(self, blob_id: str, mode: int) -> FileVersion:
        if (blob_id, mode) not in self._copied_blobs:
            result = self._run_git("cat-file", "blob", blob_id)
            size = len(result.stdout)
            chunks = None
            if result.returncode == 0:
                chunks = self._store.write_chunks(split_file(io.BytesIO(result.stdout), size))
            self._copied_blobs[blob_id, mode] = FileVersion(mode, size, 0, 0, chunks)
        return self._copied_blobs[blob_id, mode]

    def _build_directory_version(self, path: str) -> FileVersion:
        """Return a version with the current mode of `path`, since format 1 did not store one."""
        signature = read_signature(self._working_directory / path)
        mode = _DEFAULT_DIRECTORY_MODE
        if signature and stat.S_ISDIR(signature[0]):
            mode = signature[0]
        return FileVersion(mode, 0, 0, 0, ())

    def _run_git(self, *arguments: str) -> subprocess.CompletedProcess[bytes]:
        return run_git(f"--git-dir={self._repository}", "--work-tree=/", *arguments)
