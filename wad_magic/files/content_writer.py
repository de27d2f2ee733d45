"""Copying the contents of the working directory into the chunk store, within its capacity."""

import os
import stat
from collections.abc import Mapping
from pathlib import Path

from wad_magic.files.copier import Copier
from wad_magic.files.copier_process import CopyResult
from wad_magic.files.scanner import StatSignature
from wad_magic.storage.chunk_store import ChunkStore
from wad_magic.storage.eviction import Evictor
from wad_magic.storage.history import FileVersion, History


class ContentWriter:
    """Writes files and symlink targets to `chunk_store`. Paths are relative to `directory`."""

    def __init__(
        self,
        directory: Path,
        history: History[FileVersion],
        chunk_store: ChunkStore,
        copier: Copier,
    ) -> None:
        self._directory = directory
        self._history = history
        self._chunk_store = chunk_store
        self._copier = copier

    def store_paths(self, modes: Mapping[str, int]) -> dict[str, CopyResult]:
        """Copy the files and symlinks that are the keys of `modes`, regardless of the capacity."""
        file_paths = [path for path, mode in modes.items() if stat.S_ISREG(mode)]
        absolute_paths = [f"{self._directory}/{path}" for path in file_paths]
        file_results = self._copier.store_files(self._chunk_store, absolute_paths)
        results: dict[str, CopyResult] = dict.fromkeys(modes)
        results.update(zip(file_paths, file_results, strict=True))
        for path, mode in modes.items():
            if stat.S_ISLNK(mode):
                results[path] = self._store_symlink(path)
        return results

    def store_within_capacity(
        self, signatures: Mapping[str, StatSignature], evictor: Evictor
    ) -> dict[str, CopyResult]:
        """Copy the keys of `signatures`, smallest first. A path that does not fit gets None.

        The files that are certain to fit are sent to the copier in one batch.
        """
        results: dict[str, CopyResult] = {}
        batch: dict[str, int] = {}
        batch_bytes = 0
        for path, (mode, size, _, _) in sort_by_size(signatures):
            if stat.S_ISDIR(mode):
                results[path] = None if size < 0 else ()  # An unlisted directory has no copy.
                continue
            if self._chunk_store.used_bytes + batch_bytes + size > evictor.get_capacity(size):
                results |= self._store_batch(batch, evictor)
                batch = {}
                batch_bytes = 0
                if not self._free_capacity(path, mode, size, evictor):
                    results[path] = None
                    continue
            batch[path] = mode
            batch_bytes += size
        results |= self._store_batch(batch, evictor)
        return results

    def retry_copy(self, path: str, version: FileVersion, evictor: Evictor) -> FileVersion | None:
        """Copy the file `path`, whose `version` has no copy, if eviction can make it fit.

        Return `version` with its chunks, or None if it still has no copy.
        """
        capacity = evictor.get_capacity(version.size)
        if self._chunk_store.used_bytes + version.size - capacity > evictor.get_evictable_bytes():
            return None
        chunks = self.store_within_capacity({path: version.signature}, evictor)[path]
        if not chunks or chunks == "missing":
            return None
        return version._replace(chunks=chunks)

    def _store_symlink(self, path: str) -> CopyResult:
        try:
            # `Path.readlink` would normalize the target.
            target = os.readlink(os.fsencode(self._directory / path))  # noqa: PTH115
        except OSError:
            return "missing"
        return self._chunk_store.write_chunks([target])

    def _store_batch(self, modes: Mapping[str, int], evictor: Evictor) -> dict[str, CopyResult]:
        """Copy the keys of `modes`, and pin their chunks."""
        results = self.store_paths(modes)
        for chunks in results.values():
            if isinstance(chunks, tuple):
                evictor.pinned_chunks.update(chunks)
        return results

    def _free_capacity(self, path: str, mode: int, size: int, evictor: Evictor) -> bool:
        """Evict chunks so that `path` fits in the store, and return whether it does."""
        capacity = evictor.get_capacity(size)
        if self._chunk_store.used_bytes + size <= capacity:
            return True
        version = self._history.get_current_version(path)
        may_be_stored = version and version.chunks and version.size == size
        if size > capacity and not may_be_stored:
            return False
        if not stat.S_ISREG(mode):
            return evictor.evict_chunks(size, capacity)
        absolute_path = f"{self._directory}/{path}"
        chunk_names, added_bytes = self._copier.measure_file(self._chunk_store, absolute_path)
        evictor.pinned_chunks.update(chunk_names)
        return evictor.evict_chunks(added_bytes, capacity)


def sort_by_size(signatures: Mapping[str, StatSignature]) -> list[tuple[str, StatSignature]]:
    """Return the items of `signatures` in the order in which they are copied: smallest first."""
    return sorted(signatures.items(), key=lambda item: item[1][1])
