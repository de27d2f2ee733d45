"""The stat fields that show whether a file has changed, and the resolution of file timestamps."""

import os
import stat
from pathlib import Path

Signature = tuple[int, ...]
"""Mode, size, modification time and inode, all of which a rename preserves.

A directory has only its mode and inode. A missing path has the empty signature.
"""

FINE_TICK_NS = 20_000_000  # An upper bound on the period of the clock behind file timestamps.
COARSE_TICK_NS = 2_000_000_000  # The same for file systems that store whole seconds, such as FAT.

_NS_PER_SECOND = 1_000_000_000
_FILE_FIELD_COUNT = 4


def get_signature(stat_result: os.stat_result) -> Signature:
    """Return the signature of the file or directory that `stat_result` describes."""
    mode = stat_result.st_mode
    if stat.S_ISDIR(mode):
        return (mode, stat_result.st_ino)
    return (mode, stat_result.st_size, stat_result.st_mtime_ns, stat_result.st_ino)


def get_path_signature(path: str | Path) -> Signature:
    """Return the signature of `path` without following a link, or () if `lstat` fails."""
    try:
        return get_signature(os.lstat(path))
    except OSError:
        return ()


def get_file_inode(signature: Signature) -> int | None:
    """Return the inode in `signature`, or None for a directory or a missing path."""
    return signature[3] if len(signature) == _FILE_FIELD_COUNT else None


def has_coarse_timestamp(signature: Signature) -> bool:
    """Return whether `signature` has a modification time, and that time is coarse."""
    return len(signature) == _FILE_FIELD_COUNT and is_coarse_timestamp(signature[2])


def is_coarse_timestamp(timestamp_ns: int) -> bool:
    """Return whether `timestamp_ns` suggests a file system that stores only whole seconds."""
    return timestamp_ns % _NS_PER_SECOND == 0


def get_tick_ns(timestamp_ns: int) -> int:
    """Return for how long after `timestamp_ns` another write may get the same timestamp."""
    return COARSE_TICK_NS if is_coarse_timestamp(timestamp_ns) else FINE_TICK_NS
