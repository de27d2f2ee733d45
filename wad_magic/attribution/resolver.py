"""Deciding who made each change to the working directory, from all the evidence there is."""

import os
import threading
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePath
from typing import Literal, NamedTuple

from wad_magic.attribution import context
from wad_magic.attribution.activity_file import ActivityFile, AgentWriteState
from wad_magic.attribution.kernel_writes import KernelWrites
from wad_magic.attribution.process_tracker import ProcessTracker
from wad_magic.attribution.recorder import Recorder, SaveFiles, query_other_recorder
from wad_magic.attribution.rescued_files import RescuedFile, list_rescued_files
from wad_magic.journal.events import Author

_Activity = Literal["call", "python", "unrecorded"]


class SnapshotStart(NamedTuple):
    """The moment at which a snapshot began. It consumes the evidence from before then."""

    time_ns: int
    sequence: int
    activities: frozenset[_Activity]  # Those that were still running.


class AuthorResolver:
    """A change is the agent's only on evidence.

    A change with no evidence is the user's if every write of the agent's since the last snapshot
    would have left some, and of an unknown author if not. Paths are relative to the directory.
    """

    def __init__(self, state_directory: Path, processes: ProcessTracker) -> None:
        self.recorder = Recorder(state_directory)
        self.kernel_writes = KernelWrites(self.recorder)
        self.activity_file = ActivityFile(state_directory)
        self._state_directory = state_directory
        self._processes = processes
        self._root = ""
        self._lock = threading.Lock()
        self._running_activities: list[_Activity] = []
        self._start_times_ns: dict[_Activity, int] = {}
        self._activities: set[_Activity] = set()  # Those that have run since the last snapshot.
        if self.activity_file.exposure:
            self._activities.add("call")
        if self.activity_file.exposure is AgentWriteState.UNRECORDED:
            self._activities.add("unrecorded")
        self._has_lost_recorder = False
        self._was_attached = False
        self._python_authors: set[Author] = set()  # Who ran Python since memory maps were read.

    @property
    def has_pending_activity(self) -> bool:
        """Whether the agent may have written something since the last snapshot."""
        return bool(self._activities)

    def is_attached_to(self, root: str) -> bool:
        """Return whether `root` is the attached directory, and its recorder has not died."""
        return self._root == root and self._was_attached == self.recorder.is_attached

    def attach_directory(self, root: str, save_files: SaveFiles | None) -> None:
        """Start or continue recording `root`. With no `save_files`, no recorder is started."""
        if self._was_attached and not self.recorder.is_attached:
            self._has_lost_recorder = True
        if self.recorder.is_attached and self._root != root:
            self.recorder.reset_claims(root)
        self._root = root
        if save_files:
            self.recorder.attach_process(root, save_files)
        else:
            self.recorder.detach_process()
        self._was_attached = self.recorder.is_attached
        self.kernel_writes.set_root(root)

    def describe_missing_evidence(self) -> str:
        """Return a warning about the kinds of write that leave no evidence here, if any."""
        writers = []
        if not self.recorder.can_trace:
            writers.append("commands")
        if self.kernel_writes.misses_native_writes:
            writers.append("native code (such as to_parquet)")
        if not writers:
            return ""
        return (
            f"The files that the agent writes through {' or '.join(writers)} cannot be told from "
            "yours here, so undo lists them as uncertain."
        )

    def begin_run(self) -> None:
        """Reset the claims. Call it after a run's first snapshot, before the agent runs code."""
        self._has_lost_recorder = False
        self.recorder.reset_claims(self._root)

    @contextmanager
    def track_tool_call(self) -> Iterator[None]:
        """Track a tool call, a check or a score."""
        with self._track_activity("call"):
            yield

    @contextmanager
    def track_python_call(self) -> Iterator[None]:
        """Track the agent's Python, or the score, on the main thread."""
        self._python_authors.add("agent")
        with self._track_activity("python"), self.kernel_writes.track_agent_call():
            yield

    @contextmanager
    def track_unrecorded_call(self) -> Iterator[None]:
        """Track a call that a process of the user's executes, such as an MCP server."""
        with self._track_activity("unrecorded"):
            yield

    @contextmanager
    def track_file_write(self, path: Path) -> Iterator[None]:
        """Claim a file tool's write to the real path `path`, which may create its parents."""
        created_parents = [str(parent) for parent in path.parents if not os.path.lexists(parent)]
        yield
        self.kernel_writes.claim_paths([str(path), *created_parents])
        self.recorder.claim_paths([str(path), *created_parents])

    def record_user_code(self) -> None:
        """Record that the user's code is about to run in the kernel."""
        self._python_authors.add("user")
        self.kernel_writes.record_user_code()

    def begin_snapshot(self, checks_processes: bool) -> SnapshotStart:
        """Return the start of a snapshot, for `end_snapshot`.

        Listing processes is slow, so unless `checks_processes` is set or commands are not
        traced, the agent is assumed to have a background process.
        """
        with self._lock:
            activities = set(self._running_activities)
        if context.list_live_threads():
            activities |= {"call", "python"}
        lists_processes = checks_processes or not self.recorder.can_trace
        if self._activities and (not lists_processes or self._processes.has_background_processes()):
            activities.add("call")
        sequence = self.kernel_writes.get_next_sequence()
        return SnapshotStart(time.time_ns(), sequence, frozenset(activities))

    def end_snapshot(self, start: SnapshotStart, has_read_maps: bool) -> None:
        """Drop the evidence from before `start`, whose changes are now in the history."""
        self.recorder.snapshot_time_ns = start.time_ns
        self.kernel_writes.discard_writes(start.sequence)
        if has_read_maps:
            self._python_authors.clear()
        with self._lock:
            self._activities = {
                *start.activities,
                *self._running_activities,
                *self._list_activities_since(start),
            }
            self._publish_exposure()

    def resolve_authors(
        self, paths: Collection[str], mapped: Collection[str], saved_by_user: Collection[str]
    ) -> dict[str, Author]:
        """Return the author of the latest change to each of `paths`.

        `mapped` are those that the kernel has mapped for writing, which gives no event.
        `saved_by_user` are those that Jupyter has reported as saved, moved or deleted.
        """
        real_paths = {path: f"{self._root}/{path}" for path in paths}
        claims, has_missed_writes = self.recorder.query_authors(real_paths.values())
        self.kernel_writes.read_events()
        default_author = self._get_default_author(has_missed_writes)
        authors: dict[str, Author] = {}
        unexplained_paths = []
        for path, real_path in real_paths.items():
            is_saved = _is_in_saved_path(path, saved_by_user)
            kernel_author = self._get_kernel_author(real_path, path in mapped, is_saved)
            author = _combine_evidence(claims.get(real_path), kernel_author, is_saved)
            authors[path] = author or default_author
            if not author:
                unexplained_paths.append(real_path)
        if unexplained_paths:
            for run in self.activity_file.find_overlapping_runs(Path(self._root)):
                for real_path in query_other_recorder(run.state_directory, unexplained_paths):
                    authors[real_path.removeprefix(f"{self._root}/")] = "other"
        return authors

    def list_rescued_files(self) -> Iterator[tuple[RescuedFile, Author]]:
        """Yield each file that the recorder copied without a kernel, and its author."""
        for file in list_rescued_files(self._state_directory):
            _, has_missed_writes = self.recorder.query_authors([])
            yield file, self._get_default_author(has_missed_writes)

    def release_paths(self, paths: Collection[str]) -> None:
        """Drop the claims on `paths`, which an undo has replaced."""
        self.recorder.release_paths([f"{self._root}/{path}" for path in paths])

    def close(self) -> None:
        self.recorder.detach_process()
        self.kernel_writes.close()
        self.activity_file.close()

    def _get_kernel_author(self, real_path: str, is_mapped: bool, is_saved: bool) -> Author | None:
        """Return whose code in the kernel last wrote `real_path`, or None if none did."""
        if is_saved and self.kernel_writes.misses_native_writes:
            return None  # Only fanotify sees that another program wrote after the kernel.
        if author := self.kernel_writes.get_author(real_path):
            return author
        if is_mapped and "agent" in self._python_authors:
            return "unknown" if "user" in self._python_authors else "agent"
        return None

    def _get_default_author(self, has_missed_writes: bool) -> Author:
        """Return the author of a change for which there is no evidence."""
        activities = self._activities
        misses_processes = has_missed_writes or self._has_lost_recorder
        has_gap = (
            "unrecorded" in activities
            or ("call" in activities and misses_processes)
            or ("python" in activities and self.kernel_writes.misses_native_writes)
        )
        return "unknown" if has_gap else "user"

    @contextmanager
    def _track_activity(self, activity: _Activity) -> Iterator[None]:
        with self._lock:
            self._running_activities.append(activity)
            self._activities.add(activity)
            self._start_times_ns[activity] = time.time_ns()
            self._publish_exposure()
        try:
            yield
        finally:
            with self._lock:
                self._running_activities.remove(activity)

    def _list_activities_since(self, start: SnapshotStart) -> list[_Activity]:
        return [
            activity
            for activity, time_ns in self._start_times_ns.items()
            if time_ns >= start.time_ns
        ]

    def _publish_exposure(self) -> None:
        is_recorded = self._activities == {"call"} and self.recorder.can_trace
        exposure = AgentWriteState.RECORDED if is_recorded else AgentWriteState.UNRECORDED
        self.activity_file.set_exposure(exposure if self._activities else AgentWriteState.NONE)


def _is_in_saved_path(path: str, saved_paths: Collection[str]) -> bool:
    """Return whether `path` or one of its ancestors is in `saved_paths`."""
    if not saved_paths:
        return False
    return path in saved_paths or any(
        str(parent) in saved_paths for parent in PurePath(path).parents
    )


def _combine_evidence(
    claim: Author | None, kernel_author: Author | None, is_saved: bool
) -> Author | None:
    """Return the author according to the recorder, the kernel and Jupyter, if any knows it."""
    if claim and kernel_author == "user":  # The agent and the user both had the file open.
        return "unknown"
    if "agent" in (claim, kernel_author):
        return "agent"
    if author := claim or kernel_author:
        return author
    return "user" if is_saved else None
