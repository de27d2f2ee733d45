"""Which paths are as the agent left them.

An operation is announced before it runs, and inotify reports when it has finished. Until then the
path is pending. After that it is the agent's for as long as its signature stays the same.
"""

import math
import time
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache
from typing import Literal

from inotify_simple import INotify, flags

from wad_magic.attribution import procfs
from wad_magic.attribution.completion_watcher import COMPLETION_EVENTS, CompletionWatcher
from wad_magic.attribution.operation_targets import (
    UnsavedFileDetector,
    can_succeed,
    get_shared_inode,
    list_renamed_descendants,
)
from wad_magic.attribution.seccomp import Operation
from wad_magic.attribution.write_log import WriteLog
from wad_magic.util.file_signature import (
    Signature,
    get_file_inode,
    get_path_signature,
    has_coarse_timestamp,
)

_REPLACEMENT_MASK = flags.DELETE | flags.MOVED_FROM | flags.MOVED_TO
_MOVED_WHILE_OPEN = -1  # No event matches it, so the path is pending until nothing has it open.
_FAILURE_TIMEOUT_SECONDS = 1.0
# How long a system call may last, by thread state: in disk I/O, running, or sleeping (as on FUSE).
_SYSCALL_TIMEOUT_SECONDS = {"D": math.inf, "R": 60.0, "S": 15.0}
_BRIEF_OPEN_SECONDS = 0.05


@dataclass
class _PendingPath:
    """The unfinished operations on one path."""

    initial_signature: Signature  # Before the first operation.
    start_time: float = 0.0  # Of the latest operation.
    thread_id: int = 0  # Of the latest operation.
    expected_events: list[int] = field(default_factory=list)
    descendants: list[str] = field(default_factory=list)  # Of a directory that is being renamed.
    is_contested: bool = False  # Another author wrote while the agent had the file open.
    descriptor_link: str = ""  # In /proc, of a process that has the file open.


class WriteLedger:
    """Tracks the agent's operations beneath `root`, and keeps the resulting claims in `log`."""

    def __init__(self, log: WriteLog) -> None:
        self.root = ""
        self.snapshot_time_ns = 0  # Everything that changed earlier has been copied.
        self.inotify = INotify()
        self._log = log
        self._watcher = CompletionWatcher(self.inotify)
        self._unsaved_detector = UnsavedFileDetector()
        self._pending: dict[str, _PendingPath] = {}
        self._thread_start_times: dict[int, float] = {}  # Of each thread's latest operation.

    def find_unsaved_paths(self, operation: Operation) -> list[str]:
        """Return the files of `operation` that another author may have changed since the snapshot.

        The change time only decides whether the kernel is asked to save a file, never its author.
        """
        if self._pending:
            self.read_events()
        return [
            path
            for path in (*operation.paths, *list_renamed_descendants(operation))
            if self.covers_path(path)
            and not self._is_claimed(path)
            and self._unsaved_detector.may_be_unsaved(path, self.snapshot_time_ns)
        ]

    def begin_operation(self, operation: Operation, thread_id: int) -> None:
        """Mark the paths of `operation` as pending. Call it before the system call proceeds."""
        self._thread_start_times[thread_id] = time.monotonic()
        first_signature = get_path_signature(operation.paths[0])
        if not can_succeed(operation, first_signature):
            return
        all_descendants = list(list_renamed_descendants(operation))
        if operation.kind == "rename":
            self._track_renamed_open_files(operation, all_descendants)
        descendants = list(filter(self.covers_path, all_descendants))
        for path in descendants:
            self._mark_pending(path).thread_id = thread_id
        for path, event in zip(operation.paths, COMPLETION_EVENTS[operation.kind], strict=True):
            if self.covers_path(path):
                known_signature = first_signature if path == operation.paths[0] else None
                pending = self._mark_pending(path, known_signature)
                pending.expected_events.append(event)
                pending.thread_id = thread_id
                pending.descendants += descendants
                self._watcher.watch_parent(path)

    def get_authors(self, paths: Iterable[str]) -> dict[str, Literal["agent", "unknown"]]:
        """Return the author of each of `paths`, omitting those that another author wrote last."""
        self.read_events()
        authors: dict[str, Literal["agent", "unknown"]] = {}
        get_paths_by_inode = cache(self._group_paths_by_inode)
        for path in paths:
            if path in self._pending and self._pending[path].is_contested:
                authors[path] = "unknown"
            elif self._is_claimed(path):
                authors[path] = "agent"
            elif path in self._log.uncertain_paths:
                authors[path] = "unknown"
            else:
                inode = get_shared_inode(path)
                hard_links = get_paths_by_inode().get(inode, []) if inode else []
                if any(map(self._is_claimed, hard_links)):
                    authors[path] = "agent"
                else:
                    # A stale claim on a deletion would match a later deletion by another author.
                    self.release_paths([path])
        return authors

    def claim_paths(self, paths: Iterable[str]) -> None:
        for path in paths:
            self._log.set_claim(path, get_path_signature(path))

    def release_paths(self, paths: Iterable[str]) -> None:
        for path in paths:
            if path in self._log.claims or path in self._log.uncertain_paths:
                self._log.set_claim(path, None)

    def release_all_paths(self) -> None:
        self._log.clear_claims(self._pending)

    def covers_path(self, path: str) -> bool:
        return bool(self.root) and f"{path}/".startswith(f"{self.root}/")

    def read_events(self) -> None:
        for path, event in self._watcher.read_events():
            if path in self._pending:
                self._apply_event(path, event)

    def expire_operations(self, timeout: float = _FAILURE_TIMEOUT_SECONDS) -> None:
        """Finish the operations that failed, and so gave no event, and remove idle watches."""
        self.read_events()
        overdue_paths = [path for path in self._pending if self._is_overdue(path, timeout)]
        if overdue_paths:
            links = procfs.find_descriptor_links(overdue_paths, procfs.list_pids())
            for path, link in links.items():
                self._pending[path].descriptor_link = link
            self._finish_paths([path for path in overdue_paths if path not in links])
        pending_thread_ids = {pending.thread_id for pending in self._pending.values()}
        for thread_id in self._thread_start_times.keys() - pending_thread_ids:
            del self._thread_start_times[thread_id]
        self._watcher.remove_idle_watches(self._pending)
        self._log.compact_if_due(self._pending)

    def _track_renamed_open_files(self, operation: Operation, descendants: list[str]) -> None:
        """Mark as pending the new path of each renamed file that the agent has open."""
        source, destination = operation.paths
        for path in (source, *descendants):
            pending = self._pending.get(path)
            is_open = pending and flags.CLOSE_WRITE in pending.expected_events
            new_path = destination + path.removeprefix(source)
            if is_open and f"{path}/".startswith(f"{source}/") and self.covers_path(new_path):
                self._mark_pending(new_path).expected_events.append(_MOVED_WHILE_OPEN)

    def _apply_event(self, path: str, event: int) -> None:
        pending = self._pending[path]
        if event == flags.CLOSE_WRITE and self._is_foreign_close(path):
            pending.is_contested = True
        elif event in pending.expected_events:
            pending.expected_events.remove(event)
            if event & _REPLACEMENT_MASK:  # A file that is still open has left this path.
                pending.expected_events = [
                    flag for flag in pending.expected_events if flag != flags.CLOSE_WRITE
                ]
            affected_paths = [path, *pending.descendants]
            pending.descendants = []
            self._finish_paths(list(filter(self._is_finished, affected_paths)))
        elif event & _REPLACEMENT_MASK and flags.CLOSE_WRITE in pending.expected_events:
            del self._pending[path]  # Another author replaced a file that the agent has open.
            self._log.set_claim(path, None)

    def _is_overdue(self, path: str, timeout: float) -> bool:
        pending = self._pending[path]
        return (
            time.monotonic() - pending.start_time >= timeout
            and procfs.read_link(pending.descriptor_link) != path
            and not self._may_be_in_syscall(path)
        )

    def _may_be_in_syscall(self, path: str) -> bool:
        """Return whether the latest system call on `path` may still be running.

        A rename over a large file, for example, takes seconds and has no effect until it ends.
        """
        pending = self._pending[path]
        if self._thread_start_times.get(pending.thread_id, 0) > pending.start_time:
            return False
        state = procfs.read_thread_state(pending.thread_id)
        if state == "S" and get_path_signature(path) != pending.initial_signature:
            return False
        return time.monotonic() - pending.start_time < _SYSCALL_TIMEOUT_SECONDS.get(state, 0)

    def _is_foreign_close(self, path: str) -> bool:
        """Return whether the agent still holds its one descriptor of `path` after a close event.

        Reading /proc is slow, so the agent is assumed to have closed a file that it just opened.
        """
        pending = self._pending[path]
        is_brief = time.monotonic() - pending.start_time < _BRIEF_OPEN_SECONDS
        if is_brief or pending.expected_events != [flags.CLOSE_WRITE]:
            return False
        return bool(procfs.find_descriptor_links([path], [pending.thread_id]))

    def _group_paths_by_inode(self) -> dict[int, list[str]]:
        """Return the claimed and the pending files, grouped by inode."""
        signatures = self._log.claims | {
            path: pending.initial_signature for path, pending in self._pending.items()
        }
        paths_by_inode = defaultdict(list)
        for path, signature in signatures.items():
            if inode := get_file_inode(signature):
                paths_by_inode[inode].append(path)
        return paths_by_inode

    def _mark_pending(self, path: str, signature: Signature | None = None) -> _PendingPath:
        """Return the entry of `path`, created if needed. A known `signature` saves an `lstat`."""
        if path not in self._pending:
            if signature is None:
                signature = get_path_signature(path)
            self._pending[path] = _PendingPath(signature)
            self._log.mark_pending(path)
        self._pending[path].start_time = time.monotonic()
        return self._pending[path]

    def _is_finished(self, path: str) -> bool:
        return path in self._pending and not self._pending[path].expected_events

    def _finish_paths(self, paths: Iterable[str]) -> None:
        for path in paths:
            pending = self._pending.pop(path, None)
            if pending is None:
                continue
            if pending.is_contested:
                self._log.mark_uncertain(path)
                continue
            signature = get_path_signature(path)
            # An operation that changed nothing leaves the path with its earlier author. A coarse
            # timestamp can hide a change, so there every completed operation counts as one.
            may_hide_change = has_coarse_timestamp(signature) and not pending.expected_events
            is_changed = signature != pending.initial_signature or may_hide_change
            self._log.set_claim(path, signature if is_changed else self._log.claims.get(path))

    def _is_claimed(self, path: str) -> bool:
        claim = self._log.claims.get(path)
        return path in self._pending or (claim is not None and claim == get_path_signature(path))
