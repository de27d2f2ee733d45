"""Detecting touched files with inotify, so that a snapshot need not scan the whole tree."""

import sys
from pathlib import Path

import psutil
lazy from inotify_simple import INotify, flags

from wad_magic.util.loggers import get_logger

_logger = get_logger(__name__)

# On any other file system, another machine can make a change that produces no event here.
_LOCAL_FILE_SYSTEMS = ("ext2", "ext3", "ext4", "xfs", "btrfs", "zfs", "f2fs", "tmpfs", "overlay")


class Watcher:
    """Collects the touched paths in a directory tree, or reports that a full scan is required.

    inotify queues each event as the change is made, so the result is never out of date.
    """

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._prefixes: dict[int, str] = {}  # By watch descriptor.
        self._touched_paths: set[str] | None = None
        self._inotify: INotify | None = None
        if sys.platform == "linux" and _is_local(directory):
            try:
                self._inotify = INotify()
            except OSError:  # The number of instances for each user is limited.
                _logger.debug("Cannot create an inotify instance", exc_info=True)

    def read_touched_paths(self) -> set[str] | None:
        """Return the files that may have changed since `clear_touched_paths`, or None for all."""
        if not self._inotify:
            return None
        watch_removed_mask = flags.IGNORED
        full_scan_mask = flags.Q_OVERFLOW | flags.IGNORED | flags.ISDIR
        for event in self._inotify.read(timeout=0):
            prefix = self._prefixes.get(event.wd)
            if event.mask & watch_removed_mask:
                self._prefixes.pop(event.wd, None)
            if event.mask & full_scan_mask:
                self._touched_paths = None
            elif self._touched_paths is not None and prefix is not None:
                self._touched_paths.add(prefix + event.name)
        return self._touched_paths if self._inotify else None  # Another thread may close it.

    def clear_touched_paths(self) -> None:
        """Start a new, empty set of touched paths."""
        self._touched_paths = set()

    def require_full_scan(self) -> None:
        """Report every path as touched until the next `clear_touched_paths`."""
        self._touched_paths = None

    def add_watch(self, prefix: str) -> None:
        """Watch the directory `prefix`. Call this before listing it, so no change is missed.

        A failure closes the watcher, and every later snapshot scans the whole tree.
        """
        if not self._inotify:
            return
        write_mask = flags.MODIFY | flags.ATTRIB | flags.CLOSE_WRITE
        entry_mask = flags.MOVED_FROM | flags.MOVED_TO | flags.CREATE | flags.DELETE
        path = f"{self._directory}/{prefix}"
        try:
            descriptor = self._inotify.add_watch(path, write_mask | entry_mask)
        except OSError:
            _logger.debug("Cannot watch %s", path, exc_info=True)
            self.close()
        else:
            self._prefixes[descriptor] = prefix

    def close(self) -> None:
        if self._inotify:
            self._inotify.close()
        self._inotify = None


def _is_local(directory: Path) -> bool:
    """Return whether `directory` and every mount inside it are on local file systems."""
    mounts = {Path(mount.mountpoint): mount.fstype for mount in psutil.disk_partitions(all=True)}
    ancestors = (directory, *directory.parents)
    own_type = next((mounts[path] for path in ancestors if path in mounts), "")
    inner_types = [mounts[path] for path in mounts if path.is_relative_to(directory)]
    return all(file_system in _LOCAL_FILE_SYSTEMS for file_system in (own_type, *inner_types))
