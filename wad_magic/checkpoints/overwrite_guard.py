"""Saving the user's version of a file before the agent overwrites it."""

import asyncio
import time
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import Any

from wad_magic.attribution.resolver import AuthorResolver
from wad_magic.checkpoints.snapshotters import SnapshotterRegistry
from wad_magic.files.scanner import read_signature
from wad_magic.journal.event_store import EventStore
from wad_magic.journal.runtime_status import RuntimeStatus
from wad_magic.settings import Wad

_POLL_INTERVAL_SECONDS = 0.05
_MIN_SNAPSHOT_INTERVAL_SECONDS = 0.25
_MAX_UNCERTAIN_FILE_BYTES = 10_000_000


class OverwriteGuard:
    """Triggers a snapshot when a version that is not the agent's is about to be lost.

    `take_snapshot` waits for a snapshot, and `schedule_snapshot` only starts one.
    """

    def __init__(
        self,
        event_store: EventStore,
        runtime_status: RuntimeStatus,
        settings: Wad,
        authors: AuthorResolver,
        snapshotters: SnapshotterRegistry,
        take_snapshot: Callable[[], Coroutine[Any, Any, object]],
        schedule_snapshot: Callable[[], object],
    ) -> None:
        self._event_store = event_store
        self._runtime_status = runtime_status
        self._settings = settings
        self._authors = authors
        self._snapshotters = snapshotters
        self._take_snapshot = take_snapshot
        self._schedule_snapshot = schedule_snapshot
        # What the user has saved in Jupyter since the last snapshot. Other threads read it.
        self.user_saved_paths: frozenset[str] = frozenset()
        self._poll_task: asyncio.Task[None] | None = None

    def start_polling(self) -> None:
        """Watch the writes that fanotify reports for as long as a run is active."""
        if self._poll_task is None or self._poll_task.done():
            self._poll_task = asyncio.create_task(self._poll_kernel_writes())
            self._runtime_status.watch_task(self._poll_task)

    def stop_polling(self) -> None:
        if self._poll_task:
            self._poll_task.cancel()

    def take_saved_paths(self) -> frozenset[str]:
        """Return `user_saved_paths`, and clear it."""
        paths = self.user_saved_paths
        self.user_saved_paths = frozenset()
        return paths

    def requeue_saved_paths(self, paths: frozenset[str]) -> None:
        """Keep `paths` for the next snapshot, since the one that took them has failed."""
        self.user_saved_paths |= paths

    def handle_user_save(self, path: Path) -> None:
        """Start a snapshot at once, since the running tool call may overwrite `path`."""
        run = self._event_store.state.active_run
        if not (run and run.checkpoints.revisions and Path(run.working_directory) in path.parents):
            return
        is_scheduled = bool(self.user_saved_paths)
        if not is_scheduled and self._settings.checkpoints:
            self._schedule_snapshot()
        self.user_saved_paths |= {str(path.relative_to(run.working_directory))}

    def save_before_overwrite(
        self, loop: asyncio.AbstractEventLoop, paths: list[str], resume_write: Callable[[], None]
    ) -> None:
        """Take a snapshot on `loop` if `paths` have unsaved versions, and call `resume_write`.

        This runs on the recorder's thread, while the agent's write to `paths` is blocked.
        """
        if self._has_unsaved_version(paths):
            future = asyncio.run_coroutine_threadsafe(self._take_snapshot(), loop)
            future.add_done_callback(lambda _: resume_write())
        else:
            resume_write()

    def _has_unsaved_version(self, real_paths: list[str]) -> bool:
        """Return whether anyone but the agent changed one of `real_paths` since the snapshot."""
        run = self._event_store.state.run
        if run is None:
            return False
        snapshotter = self._snapshotters.get_open_snapshotter(run.working_directory)
        if snapshotter is None:
            return True
        changed_sizes = {}
        for real_path in real_paths:
            path = real_path.removeprefix(f"{run.working_directory}/")
            signature = read_signature(snapshotter.working_directory / path)
            if signature and not snapshotter.has_signature(path, signature):
                _, size, _, _ = signature
                changed_sizes[path] = size
        if not changed_sizes:
            return False
        authors = self._authors.resolve_authors(changed_sizes, (), self.user_saved_paths)
        for path, author in authors.items():
            # A large file of an unknown author is most likely output of the agent's training.
            is_large = author == "unknown" and changed_sizes[path] >= _MAX_UNCERTAIN_FILE_BYTES
            if author != "agent" and not is_large:
                return True
        return False

    async def _poll_kernel_writes(self) -> None:
        """Drain fanotify's queue, and save what other processes write during the agent's Python.

        Polling is needed because a write by native code cannot be blocked. The interval between
        snapshots grows exponentially, so that a program that writes continuously does not create
        a checkpoint on every poll.
        """
        interval_seconds = 0.0
        next_snapshot_time = 0.0
        while self._event_store.state.active_run:
            await asyncio.sleep(_POLL_INTERVAL_SECONDS)
            self._authors.kernel_writes.read_events()
            if time.monotonic() < next_snapshot_time:
                continue
            paths = self._authors.kernel_writes.take_foreign_paths()
            if len(paths) > 0 and await asyncio.to_thread(self._has_unsaved_version, paths):
                await self._take_snapshot()
                interval_seconds = 2 * interval_seconds + _MIN_SNAPSHOT_INTERVAL_SECONDS
                next_snapshot_time = time.monotonic() + interval_seconds
            else:
                interval_seconds = 0.0
