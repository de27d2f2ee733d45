"""Flushing files to disk, so that they survive a power failure."""

import ctypes
import fcntl
import os
import sys
from collections.abc import Collection
from pathlib import Path

_MAX_SEPARATE_SYNC_COUNT = 32
# The levels from `pieces` or `changes` up to the directory that holds every notebook's state.
_SYNCED_PARENT_COUNT = 3


def sync_files(directory: Path, names: Collection[str]) -> None:
    """Flush the files `names` in `directory`, and the directory entries that lead to them."""
    if len(names) > _MAX_SEPARATE_SYNC_COUNT and sys.platform == "linux":
        _sync_file_system(directory)
    elif names:
        files = [directory / name for name in names]
        for path in (*files, directory, *directory.parents[:_SYNCED_PARENT_COUNT]):
            _sync_path(path)


def _sync_file_system(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        if ctypes.CDLL(None, use_errno=True).syncfs(descriptor) != 0:
            error_number = ctypes.get_errno()
            raise OSError(error_number, os.strerror(error_number), str(path))
    finally:
        os.close(descriptor)


def _sync_path(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        if sys.platform == "darwin" and path.is_dir():
            # On macOS, fsync does not flush the drive's cache.
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
        else:
            os.fsync(descriptor)
    finally:
        os.close(descriptor)
