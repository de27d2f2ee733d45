"""Inspecting the files that an announced operation is about to change."""

import os
import stat
from collections.abc import Iterator

from wad_magic.attribution.seccomp import Operation
from wad_magic.util.file_signature import Signature, get_path_signature, get_tick_ns


class UnsavedFileDetector:
    """Selects, by change time, the files whose content the last snapshot may lack."""

    def __init__(self) -> None:
        self._checked_directories: dict[str, Signature] = {}

    def may_be_unsaved(self, path: str, snapshot_time_ns: int) -> bool:
        """Return whether the file `path` may have changed since `snapshot_time_ns`.

        A file keeps its change time when its directory is moved, so the result is also True for
        the first file that is checked in each directory.
        """
        try:
            stat_result = os.lstat(path)
        except OSError:
            return False
        if stat.S_ISDIR(stat_result.st_mode):
            return False
        directory = path.rpartition("/")[0]
        directory_signature = get_path_signature(directory)
        if self._checked_directories.get(directory) != directory_signature:
            self._checked_directories[directory] = directory_signature
            return True
        return stat_result.st_ctime_ns + get_tick_ns(stat_result.st_ctime_ns) >= snapshot_time_ns


def can_succeed(operation: Operation, signature: Signature) -> bool:
    """Return False for a common failure, such as `rm -f` of a missing file or `mkdir -p`.

    `signature` is that of the first path of `operation`.
    """
    if not signature:
        return operation.kind in ("open", "create")
    if operation.kind == "open":
        return stat.S_ISREG(signature[0]) and os.access(operation.paths[0], os.W_OK)
    return operation.kind != "create"


def list_renamed_descendants(operation: Operation) -> Iterator[str]:
    """Yield the old and the new path of everything inside a directory that is being renamed."""
    if operation.kind != "rename":
        return
    for directory in filter(is_real_directory, operation.paths):
        for parent, subdirectories, files in os.walk(directory):
            for name in (*subdirectories, *files):
                suffix = f"{parent.removeprefix(directory)}/{name}"
                yield from (path + suffix for path in operation.paths)


def is_real_directory(path: str) -> bool:
    """Return whether `path` is a directory, and not a link to one."""
    return os.path.isdir(path) and not os.path.islink(path)


def get_shared_inode(path: str) -> int:
    """Return the inode of `path` if it is a file with several hard links, or else 0."""
    try:
        stat_result = os.lstat(path)
    except OSError:
        return 0
    if stat.S_ISREG(stat_result.st_mode) and stat_result.st_nlink > 1:
        return stat_result.st_ino
    return 0
