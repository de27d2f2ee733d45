"""Finding the paths whose signatures differ from the stat cache."""

import os
import stat
from pathlib import Path

from wad_magic.files.scanner import Scanner, Signatures, StatSignature, list_writable_maps
from wad_magic.files.stat_cache import StatCache
from wad_magic.storage.history import list_parents

_SCAN_TIMEOUT_SECONDS = 120


class ChangeFinder:
    """Scans only the touched paths if that is sufficient, and otherwise the whole tree."""

    def __init__(self, directory: Path, scanner: Scanner, stat_cache: StatCache) -> None:
        self._directory = directory
        self._scanner = scanner
        self._stat_cache = stat_cache

    def find_changes(self, touched_paths: set[str] | None) -> dict[str, StatSignature | None]:
        """Return the signature of each path that may have changed. A deleted path has None.

        If `touched_paths` is None, any path may have changed.
        """
        if touched_paths is None:
            return self._compare_tree()
        # A write through one hard link produces no event for the others.
        if any(_has_hard_links(f"{self._directory}/{path}") for path in touched_paths):
            return self._compare_tree()
        cached = self._stat_cache.signatures
        scanned = self._scanner.scan_paths(touched_paths)
        # After a deletion, a skipped directory may be within the file limit again.
        if self._scanner.has_directory_over_file_limit(cached) and None in scanned.values():
            return self._compare_tree()
        # The watcher also reports paths in a directory that the scanner opened but did not list.
        return {
            path: signature
            for path, signature in scanned.items()
            if (signature != cached.get(path) or (signature is None and path in cached))
            and not _has_unlisted_parent(path, cached)
        }

    def _compare_tree(self) -> dict[str, StatSignature | None]:
        cached = self._stat_cache.signatures
        scanned = {}
        if self._directory.exists():
            scanned = self._scanner.scan_tree(cached, _SCAN_TIMEOUT_SECONDS)
        deleted_paths = [
            path
            for path in cached.keys() - scanned.keys()
            if not _has_unlisted_parent(path, scanned)
        ]
        mapped_paths = list_writable_maps(self._directory)
        changes: dict[str, StatSignature | None] = {
            path: signature
            for path, signature in scanned.items()
            if signature != cached.get(path) or path in mapped_paths
        }
        return changes | dict.fromkeys(deleted_paths)


def _has_hard_links(path: str) -> bool:
    try:
        status = os.lstat(path)
    except OSError:  # The path was deleted, or the scan reports the error.
        return False
    return status.st_nlink > 1 and stat.S_ISREG(status.st_mode)


def _has_unlisted_parent(path: str, signatures: Signatures) -> bool:
    """Return whether `path` is inside a directory whose contents are excluded or skipped."""
    for parent in list_parents(path):
        signature = signatures.get(parent)
        if signature and signature[1] < 0:
            return True
    return False
