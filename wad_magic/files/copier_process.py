"""The helper process of `Copier`: it opens the user's files on behalf of the kernel."""

import errno
import fcntl
import json
import os
import stat
import struct
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import BinaryIO, Literal

from wad_magic.storage.chunk_store import ChunkStore, split_file

CopyResult = tuple[str, ...] | Literal["missing"] | None
"""The names of a file's chunks. None means that it is unreadable, or that there is no space."""

_NO_SPACE_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
if sys.platform == "darwin":
    _FLOCK_STRUCT = struct.Struct("qqihh")
    _FLOCK_FIELDS = ("start", "size", "pid", "type", "whence")
else:
    _FLOCK_STRUCT = struct.Struct("hhqqi4x")
    _FLOCK_FIELDS = ("type", "whence", "start", "size", "pid")


def main() -> None:
    """Answer each JSON line `[operation, *arguments]` with a JSON line `[result, error]`."""
    handlers: dict[str, Callable[..., object]] = {
        "store": _store_files,
        "measure": _measure_file,
        "is_locked": _is_locked_by_parent,
    }
    for operation, *arguments in map(json.loads, sys.stdin.buffer):
        try:
            response = [handlers[operation](*arguments), None]
        except OSError as error:
            response = [None, [error.errno, error.strerror, error.filename]]
        print(json.dumps(response), flush=True)


@cache
def _open_store(store_directory: str) -> ChunkStore:
    return ChunkStore(Path(store_directory), used_bytes=0)  # The kernel tracks the total.


def _store_files(store_directory: str, paths: list[str]) -> tuple[list[CopyResult], int]:
    store = _open_store(store_directory)
    initial_bytes = store.used_bytes
    results = [_store_file(store, path) for path in paths]
    return results, store.used_bytes - initial_bytes


def _store_file(store: ChunkStore, path: str) -> CopyResult:
    try:
        file, size = _open_regular_file(path)
    except FileNotFoundError, NotADirectoryError:
        return "missing"
    except OSError:
        return None
    with file:
        try:
            return store.write_chunks(split_file(file, size))
        except OSError as error:
            is_read_error = not error.filename
            if is_read_error or error.errno in _NO_SPACE_ERRNOS:
                return None
            raise


def _measure_file(store_directory: str, path: str) -> tuple[list[str], int]:
    try:
        file, size = _open_regular_file(path)
        with file:
            store = _open_store(store_directory)
            names, added_bytes = store.find_missing_chunks(split_file(file, size))
    except OSError:  # The request to store the file reports the failure.
        return [], 0
    return list(names), added_bytes


def _is_locked_by_parent(path: str) -> bool:
    query = _FLOCK_STRUCT.pack(*(fcntl.F_WRLCK if name == "type" else 0 for name in _FLOCK_FIELDS))
    try:
        file, _ = _open_regular_file(path)
        with file:
            lock = _FLOCK_STRUCT.unpack(fcntl.fcntl(file, fcntl.F_GETLK, query))
    except OSError:  # It is not a readable file, or its file system has no locks.
        return False
    return bool(lock[_FLOCK_FIELDS.index("pid")] == os.getppid())


def _open_regular_file(path: str) -> tuple[BinaryIO, int]:
    """Return the open file and its size. Raise `FileNotFoundError` if it is not a regular file."""
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)  # A FIFO at `path` must not block.
    status = os.fstat(descriptor)
    if not stat.S_ISREG(status.st_mode):
        os.close(descriptor)
        raise FileNotFoundError(path)
    return os.fdopen(descriptor, "rb", buffering=0), status.st_size
