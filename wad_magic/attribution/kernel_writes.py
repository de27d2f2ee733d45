"""The author of each write of the kernel's own process.

The audit hook knows who opens a file from Python. For native code, and for files that were open
already, fanotify says that the kernel wrote, and the author is whoever was running code in it.
"""

import itertools
import os
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from wad_magic.attribution import context
from wad_magic.attribution.fanotify import Fanotify, FanotifyEvent
from wad_magic.attribution.operation_targets import is_real_directory
from wad_magic.attribution.recorder import Recorder
from wad_magic.attribution.seccomp import Operation
from wad_magic.attribution.user_threads import ThreadCounters, list_user_threads
from wad_magic.journal.events import Author


class _Write(NamedTuple):
    """The latest write to one path."""

    author: Author
    sequence: int
    covers_descendants: bool = False  # A directory was renamed or deleted.


class KernelWrites:
    """The latest write of this process to each real path. Any thread may use it."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._root = ""
        self._pid = os.getpid()
        self._lock = threading.RLock()
        self._fanotify: Fanotify | None = None
        self._has_unwatched_directory = False
        self._sequence = itertools.count()
        self._writes: dict[str, _Write] = {}
        self._is_in_call = False
        self._begin_phase()

    @property
    def misses_native_writes(self) -> bool:
        """Whether native code may have written a file without leaving evidence."""
        fanotify = self._fanotify
        return not fanotify or fanotify.has_overflowed or self._has_unwatched_directory

    def set_root(self, root: str) -> None:
        """Start or continue recording the writes beneath `root`."""
        with self._lock:
            if root != self._root:
                self.close()
                self._root = root
                self._has_unwatched_directory = False
                if sys.platform == "linux":
                    with suppress(OSError):  # `misses_native_writes` reports the refusal.
                        self._fanotify = Fanotify()
            if self._fanotify:
                self._fanotify.clear_directory_cache()  # `root` may have been recreated.
            self.watch_directory(root)

    def watch_directory(self, directory: str) -> None:
        with self._lock:
            try:
                if self._fanotify:
                    self._fanotify.watch_directory(directory)
            except FileNotFoundError, NotADirectoryError, PermissionError:
                pass  # It cannot be listed either.
            except OSError:
                self._has_unwatched_directory = True

    def observe_operation(self, operation: Operation) -> None:
        """Record the author of `operation`. Call it in the thread that is about to write."""
        paths = [path for path in operation.paths if f"{path}/".startswith(f"{self._root}/")]
        if not (paths and self._root and os.getpid() == self._pid):
            return
        is_in_call = self._is_in_call and threading.current_thread() is threading.main_thread()
        # A command of the user's computes the score outside a Python call of the agent's.
        is_score = is_in_call and not context.is_python_call_running()
        author: Author = "agent" if context.is_agent() or is_score else "user"
        if author == "agent":
            self._recorder.announce_operation(operation)
        with self._lock:
            for path in paths:
                self._openers[path] = author
                if self._fanotify:
                    continue
                if author == "agent" and self._recorder.is_attached:
                    self._writes.pop(path, None)  # The recorder also sees a later write of others.
                else:
                    self._set_author(path, author, operation.kind == "rename")

    @contextmanager
    def track_agent_call(self) -> Iterator[None]:
        """Attribute the main thread's writes to the agent until the context exits."""
        self._switch_phase(is_in_call=True)
        try:
            yield
        finally:
            self._switch_phase(is_in_call=False)

    def record_user_code(self) -> None:
        """Record that a task or a widget of the user's is about to run, perhaps inside a call."""
        with self._lock:
            self.read_events()
            self._has_user_code_in_call = self._is_in_call

    def claim_paths(self, paths: Iterable[str]) -> None:
        """Record that one of the agent's file tools has just written `paths`."""
        with self._lock:
            self.read_events()
            for path in paths:
                self._set_author(path, "agent")

    def take_foreign_paths(self) -> list[str]:
        """Return and forget the paths that other processes wrote during the agent's call."""
        with self._lock:
            self.read_events()
            paths = list(self._foreign_paths)
            self._foreign_paths.clear()
            return paths

    def get_author(self, path: str) -> Author | None:
        """Return the author of the last write to `path`, or None unless the kernel made it.

        Call `read_events` first.
        """
        if write := self._writes.get(path):
            return write.author
        directory = path.rpartition("/")[0]
        while len(directory) > len(self._root):
            write = self._writes.get(directory)
            if write and write.covers_descendants:
                return write.author
            directory = directory.rpartition("/")[0]
        return None

    def get_next_sequence(self) -> int:
        """Return a number that is greater than that of every write so far."""
        self.read_events()
        return next(self._sequence)

    def discard_writes(self, before_sequence: int) -> None:
        with self._lock:
            self._writes = {
                path: write
                for path, write in self._writes.items()
                if write.sequence > before_sequence
            }
            if self._fanotify and not self._is_in_call:
                self._fanotify.has_overflowed = False

    def read_events(self) -> None:
        """Record the author of each change that fanotify has queued."""
        with self._lock:
            if not self._fanotify:
                return
            active_author = None  # Computed at most once, because it reads /proc.
            for event in self._fanotify.read_events():
                author = self._openers.get(event.path) if event.is_own else None
                if event.is_own and not author:
                    active_author = active_author or self._get_active_author()
                    author = active_author
                self._apply_event(event, author)

    def close(self) -> None:
        with self._lock:
            if self._fanotify:
                self._fanotify.close()
            self._fanotify = None
            self._root = ""

    def _apply_event(self, event: FanotifyEvent, author: Author | None) -> None:
        """Record `event`, for which `author` is None if another process made the change."""
        is_new_directory = event.is_directory_entry and is_real_directory(event.path)
        if author:
            self._set_author(event.path, author, event.is_directory_entry and not is_new_directory)
        else:
            self._writes.pop(event.path, None)
            if self._is_in_call:
                self._foreign_paths.add(event.path)
        if is_new_directory and (self._is_in_call or context.list_live_threads()):
            creator = author or self._recorder.query_authors([event.path])[0].get(event.path)
            self._watch_new_directory(event.path, creator)

    def _watch_new_directory(self, root: str, creator: Author | None) -> None:
        """Watch the tree at `root`, and attribute the entries that it already has to `creator`."""
        self.watch_directory(root)
        for parent, directories, files in os.walk(root):
            for name in directories:
                path = f"{parent}/{name}"
                if is_real_directory(path):
                    self.watch_directory(path)
            for path in (f"{parent}/{name}" for name in (*directories, *files)):
                if author := self._openers.get(path, creator):
                    self._set_author(path, author)

    def _set_author(self, path: str, author: Author, covers_descendants: bool = False) -> None:
        self._writes[path] = _Write(author, next(self._sequence), covers_descendants)

    def _switch_phase(self, is_in_call: bool) -> None:
        with self._lock:
            self.read_events()
            self._is_in_call = is_in_call
            self._begin_phase()

    def _begin_phase(self) -> None:
        """Reset the evidence that is valid for one call, or for the interval between two."""
        self._openers: dict[str, Author] = {}
        self._has_user_code_in_call = False
        self._foreign_paths: set[str] = set()
        self._other_thread_counters = ThreadCounters.from_bytes_written(self._list_other_threads())

    def _list_other_threads(self) -> list[threading.Thread]:
        """Return the threads of the author whose code is not running on the main thread."""
        return list_user_threads() if self._is_in_call else context.list_live_threads()

    def _get_active_author(self) -> Author:
        """Return the author of a native write, which is unknown if both may have made it."""
        if self._has_user_code_in_call:
            return "unknown"
        if self._other_thread_counters.find_advanced_threads(self._list_other_threads()):
            return "unknown"
        return "agent" if self._is_in_call else "user"
