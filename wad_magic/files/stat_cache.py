"""Deciding whether a file's signature proves that the history has its content."""

import stat
import time
from collections.abc import Iterable

from wad_magic.files.scanner import Signatures, StatSignature
from wad_magic.storage.chunk_store import ChunkStore
from wad_magic.storage.eviction import MB
from wad_magic.storage.history import FileVersion, History, is_directory
from wad_magic.util.file_signature import get_tick_ns, is_coarse_timestamp

_MAX_REREAD_BYTES = 50 * MB  # For a larger file, waiting one tick is faster than a second read.


class StatCache:
    """The signature of each path whose current version is in the history.

    A path whose signature is None is read again at the next snapshot that covers it.
    """

    def __init__(self, history: History[FileVersion], chunk_store: ChunkStore) -> None:
        self._history = history
        self._chunk_store = chunk_store
        self._signatures: dict[str, StatSignature | None] = {
            path: change.new.signature if change.new else None
            for path, change in history.latest_changes.items()
        }
        # Each signature that was too recent to trust, with the monotonic time it was first seen.
        self._first_observations: dict[str, tuple[StatSignature, int]] = {}

    @property
    def signatures(self) -> Signatures:
        return self._signatures

    def update_signatures(self, signatures: Signatures) -> None:
        """Store the `signatures` of a finished snapshot, except those of deleted paths."""
        self._signatures.update(signatures)
        for path in signatures.keys() - self._history.latest_changes.keys():
            del self._signatures[path]

    def invalidate_paths(self, paths: Iterable[str]) -> None:
        """Discard the signatures of `paths`, whose history has changed outside a snapshot."""
        for path in paths:
            version = self._history.get_current_version(path)
            if version is None:
                self._signatures.pop(path, None)
            elif is_directory(version):
                self._signatures[path] = version.signature
            else:
                self._signatures[path] = None

    def invalidate_incomplete_copies(self) -> None:
        """Discard the signature of each file whose chunks are missing or truncated."""
        chunk_sizes = self._chunk_store.read_chunk_sizes()
        for path, change in self._history.latest_changes.items():
            version = change.new
            if version and version.chunks:
                stored_size = sum(chunk_sizes.get(name, 0) for name in version.chunks)
                if stored_size != version.size:
                    self._signatures[path] = None

    def is_trustworthy(self, path: str, signature: StatSignature) -> bool:
        """Return whether any further write to `path` is certain to change `signature`.

        A file server's clock may be skewed, so a signature that seems recent is timed from when it
        was first seen. So is every signature with only whole seconds, after the initial snapshot.
        For a large, recent file, this sleeps for one tick.
        """
        mode, size, change_time, _ = signature
        is_coarse = is_coarse_timestamp(change_time)
        tick = get_tick_ns(change_time)
        has_tick_passed = change_time + tick <= time.time_ns()
        needs_observation = is_coarse and self._history.end_position > 0
        if stat.S_ISDIR(mode) or (has_tick_passed and not needs_observation):
            self._first_observations.pop(path, None)
            return True
        if not is_coarse and size > _MAX_REREAD_BYTES:
            time.sleep(tick / 1e9)
            return True
        observed_signature, observed_at = self._first_observations.get(path, (None, 0))
        if observed_signature != signature:
            observed_at = time.monotonic_ns()
            self._first_observations[path] = (signature, observed_at)
        return time.monotonic_ns() - observed_at > tick
