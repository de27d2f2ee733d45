"""The inotify watches that report when an announced operation has finished."""

from collections.abc import Collection, Iterator
from contextlib import suppress

from inotify_simple import INotify, flags

from wad_magic.attribution.seccomp import OperationKind

COMPLETION_EVENTS: dict[OperationKind, list[int]] = {
    "open": [flags.CLOSE_WRITE],
    "create": [flags.CREATE],
    "remove": [flags.DELETE],
    "rename": [flags.MOVED_FROM, flags.MOVED_TO],
    "attribute": [flags.ATTRIB],
}
"""For each kind of operation, the event that finishes it at each of its paths."""

_WATCH_MASK = sum(event for events in COMPLETION_EVENTS.values() for event in events)
_DIRECTORY_CHANGE_MASK = flags.ISDIR | flags.IGNORED


class CompletionWatcher:
    """Watches the parent directories of the paths that have unfinished operations."""

    def __init__(self, inotify: INotify) -> None:
        self._inotify = inotify
        self._directories_by_watch: dict[int, str] = {}
        self._verified_directories: set[str] = set()  # Not moved since their watch was added.

    def watch_parent(self, path: str) -> None:
        directory = path.rpartition("/")[0]
        if directory not in self._verified_directories:
            with suppress(OSError):  # Without a watch, the operation finishes when it expires.
                watch = self._inotify.add_watch(directory, _WATCH_MASK)
                self._directories_by_watch[watch] = directory
                self._verified_directories.add(directory)

    def read_events(self) -> Iterator[tuple[str, int]]:
        """Yield the path and the flag of each queued event."""
        for event in self._inotify.read(timeout=0):
            if event.mask & _DIRECTORY_CHANGE_MASK:
                self._verified_directories.clear()
            if event.wd in self._directories_by_watch:
                path = f"{self._directories_by_watch[event.wd]}/{event.name}"
                yield path, event.mask & _WATCH_MASK

    def remove_idle_watches(self, pending_paths: Collection[str]) -> None:
        """Stop watching every directory that is not the parent of one of `pending_paths`."""
        self._verified_directories.clear()
        parents = {path.rpartition("/")[0] for path in pending_paths}
        for watch, directory in list(self._directories_by_watch.items()):
            if directory not in parents:
                del self._directories_by_watch[watch]
                with suppress(OSError):  # The directory was deleted, and its watch with it.
                    self._inotify.rm_watch(watch)
