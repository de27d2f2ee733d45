"""Keeping a chunk store within its capacity by evicting the chunks of the lowest priority."""

import shutil
from bisect import bisect_left
from collections.abc import Callable, Container, Mapping
from enum import IntEnum
from typing import Any, NamedTuple

from wad_magic.settings import Wad
from wad_magic.storage.chunk_store import ChunkStore
from wad_magic.storage.history import Change, History

MB = 1_000_000
# Smaller files have reserved capacity, so that code is still saved when model weights are not.
_MIN_LARGE_FILE_BYTES = 100_000
_LARGE_FILE_STORE_FRACTION = 0.9
_LARGE_FILE_DISK_FRACTION = 0.5
_MAX_DISK_FRACTION = 0.9


class RetentionPriority(IntEnum):
    """The priority of a stored version. Lower priorities are evicted first."""

    NONE = 0  # No checkpoint references it.
    LOW = 1
    HIGH = 2  # An undo replaced it, or it is in an earlier run's initial, best or last checkpoint.
    ESSENTIAL = 3  # It is never evicted.


RetentionPriorities = dict[int, RetentionPriority]
"""The priority of each history position that is a checkpoint."""

_Rank = tuple[RetentionPriority, int]
"""The priority of a version, and the position at which it was stored."""

_UNREFERENCED_RANK = (RetentionPriority.NONE, 0)


class _Candidate(NamedTuple):
    """A chunk that may be evicted."""

    name: str
    size: int
    priority: RetentionPriority


class Evictor:
    """Evicts chunks during one snapshot."""

    def __init__(
        self,
        store: ChunkStore,
        history: History[Any],
        settings: Wad,
        get_priorities: Callable[[], RetentionPriorities],
        replaced_paths: Container[str] = (),
        keeps_user_versions: bool = True,
    ) -> None:
        """Prepare to evict from `store`. The current versions of `replaced_paths` are evictable.

        If `keeps_user_versions` is true, the user's versions are never evicted.
        """
        self.pinned_chunks: set[str] = set()  # Chunks of versions that are not in the history yet.
        self._store = store
        self._history = history
        self._settings = settings
        self._get_priorities = get_priorities
        self._replaced_paths = replaced_paths
        self._keeps_user_versions = keeps_user_versions
        self._usable_disk_bytes = shutil.disk_usage(store.directory).free + store.used_bytes
        self._candidates: list[_Candidate] | None = None

    def get_capacity(self, size: int) -> float:
        """Return the number of bytes that the store may use after adding a file of `size` bytes."""
        max_file_mb = self._settings.checkpoint_file_mb
        max_store_mb = self._settings.checkpoint_store_mb
        if max_file_mb is not None and size > max_file_mb * MB:
            return 0
        is_large = size >= _MIN_LARGE_FILE_BYTES
        if max_store_mb is not None:
            fraction = _LARGE_FILE_STORE_FRACTION if is_large else 1
            return min(max_store_mb * MB * fraction, self._usable_disk_bytes * _MAX_DISK_FRACTION)
        fraction = _LARGE_FILE_DISK_FRACTION if is_large else _MAX_DISK_FRACTION
        return self._usable_disk_bytes * fraction

    def get_evictable_bytes(self) -> int:
        """Return the total size of the chunks that may be evicted."""
        return sum(candidate.size for candidate in self._get_candidates())

    def evict_chunks(self, required_bytes: int, capacity: float) -> bool:
        """Evict chunks until `required_bytes` more fit within `capacity`.

        If that is impossible, evict nothing and return False.
        """
        if not required_bytes:
            return True
        excess_bytes = self._store.used_bytes + required_bytes - capacity
        candidates = self._get_candidates()
        selected_count = 0
        for candidate in candidates:
            if excess_bytes <= 0:
                break
            if candidate.name not in self.pinned_chunks:
                excess_bytes -= candidate.size
            selected_count += 1
        if excess_bytes > 0:
            return False
        for candidate in candidates[:selected_count]:
            if candidate.name not in self.pinned_chunks:
                self._store.delete_chunk(candidate.name)
        del candidates[:selected_count]
        return True

    def evict_transient_versions(self) -> None:
        """Evict the large versions that were created and replaced between two checkpoints."""
        for name, size, priority in self._get_candidates():
            if priority is RetentionPriority.NONE and size >= _MIN_LARGE_FILE_BYTES:
                self._store.delete_chunk(name)

    def _get_candidates(self) -> list[_Candidate]:
        if self._candidates is None:
            self._candidates = self._list_candidates()
        return self._candidates

    def _list_candidates(self) -> list[_Candidate]:
        """Return the evictable chunks: large before small, then by priority, then oldest first."""
        ranks = self._compute_ranks()
        sizes = self._store.read_chunk_sizes()

        def get_sort_key(name: str) -> tuple[bool, _Rank]:
            return sizes[name] < _MIN_LARGE_FILE_BYTES, ranks.get(name, _UNREFERENCED_RANK)

        candidates = []
        for name in sorted(sizes, key=get_sort_key):
            priority, _ = ranks.get(name, _UNREFERENCED_RANK)
            if priority < RetentionPriority.ESSENTIAL:
                candidates.append(_Candidate(name, sizes[name], priority))
        return candidates

    def _compute_ranks(self) -> dict[str, _Rank]:
        """Return, for each chunk in the history, the highest rank of a version that contains it."""
        checkpoint_positions = _group_positions_by_priority(self._get_priorities())
        history = self._history
        ranks: dict[str, _Rank] = {}
        for path, changes in history.group_changes_by_path(0, history.end_position).items():
            last_replaced_at = history.end_position + 1 if path in self._replaced_paths else None
            replacements = [*(change.position for change in changes[1:]), last_replaced_at]
            for change, replaced_at in zip(changes, replacements, strict=True):
                if change.new and change.new.chunks:
                    priority = self._compute_priority(change, replaced_at, checkpoint_positions)
                    rank = (priority, change.position)
                    for name in change.new.chunks:
                        ranks[name] = max(rank, ranks.get(name, rank))
        return ranks

    def _compute_priority(
        self,
        change: Change[Any],
        replaced_at: int | None,
        checkpoint_positions: Mapping[RetentionPriority, list[int]],
    ) -> RetentionPriority:
        """Return the priority of `change.new`, which is still current if `replaced_at` is None."""
        assert change.new
        # Without write recording, the agent's model weights have an unknown author too. So only
        # a small version with an uncertain author is treated as the user's.
        is_uncertain = change.author in ("job", "unknown")
        is_by_user = change.author == "user" or (is_uncertain and change.new.size < MB)
        if replaced_at is None or (is_by_user and self._keeps_user_versions):
            return RetentionPriority.ESSENTIAL
        minimum = RetentionPriority.HIGH if is_by_user or is_uncertain else RetentionPriority.NONE
        for priority, positions in checkpoint_positions.items():
            if bisect_left(positions, change.position) < bisect_left(positions, replaced_at):
                return max(priority, minimum)  # A checkpoint was taken while it was current.
        return minimum


def _group_positions_by_priority(
    priorities: RetentionPriorities,
) -> dict[RetentionPriority, list[int]]:
    """Return the sorted positions of each priority, from the highest priority to the lowest."""
    return {
        priority: sorted(position for position in priorities if priorities[position] == priority)
        for priority in reversed(RetentionPriority)
    }
