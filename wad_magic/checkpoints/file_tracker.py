"""Taking snapshots of the working directory before and after the agent's work."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

from wad_magic.attribution.resolver import AuthorResolver
from wad_magic.checkpoints.file_snapshot import SnapshotOptions, SnapshotResult, SnapshotWriter
from wad_magic.checkpoints.overwrite_guard import OverwriteGuard
from wad_magic.checkpoints.snapshotters import SnapshotterRegistry
from wad_magic.checkpoints.variable_tracker import VariableTracker
from wad_magic.environment.protocol import KernelEnvironment
from wad_magic.errors import UserError
from wad_magic.files.scanner import STAGING_DIRECTORY_NAME, list_writable_maps
from wad_magic.files.snapshotter import DirectoryLostError
from wad_magic.journal import events as ev
from wad_magic.journal.event_store import EventStore, RunInterrupted
from wad_magic.journal.run import Run
from wad_magic.journal.runtime_status import RuntimeStatus
from wad_magic.settings import Wad
from wad_magic.util.formatting import format_list
from wad_magic.util.loggers import get_logger
from wad_magic.util.text import replace_surrogates

CHECKPOINTS_DISABLED_MESSAGE = "Wad.checkpoints is False."
_MAX_SNAPSHOT_COUNT_BEFORE_WORK = 3
_SLOW_SNAPSHOT_SECONDS = 0.05
_logger = get_logger(__name__)


class FileTracker:
    """Attributes each change to its author, and saves a checkpoint for each one outside a turn.

    Hold `lock` while using the working directory's snapshotter, which is not thread-safe.
    """

    def __init__(
        self,
        event_store: EventStore,
        runtime_status: RuntimeStatus,
        settings: Wad,
        environment: KernelEnvironment,
        authors: AuthorResolver,
        snapshotters: SnapshotterRegistry,
        variables: VariableTracker,
    ) -> None:
        self._event_store = event_store
        self._runtime_status = runtime_status
        self._settings = settings
        self._environment = environment
        self._authors = authors
        self.snapshotters = snapshotters
        self._variables = variables
        self.lock = asyncio.Lock()
        self._snapshot_tasks: set[asyncio.Task[SnapshotResult]] = set()
        self._overwrite_guard = OverwriteGuard(
            event_store,
            runtime_status,
            settings,
            authors,
            snapshotters,
            take_snapshot=self.take_snapshot,
            schedule_snapshot=partial(self._schedule_snapshot, SnapshotOptions()),
        )
        self._writer = SnapshotWriter(event_store, authors, snapshotters, self._overwrite_guard)

    async def attach_directory(self, directory: str) -> None:
        """Start recording who writes to `directory`."""
        save_files = None
        if self._settings.checkpoints and self._settings.record_writes:
            loop = asyncio.get_running_loop()
            save_files = partial(self._overwrite_guard.save_before_overwrite, loop)
        await asyncio.to_thread(self._authors.attach_directory, directory, save_files)

    async def start_tracking(self) -> None:
        """Start following the run's working directory. Call this at each start and resume."""
        directory = self._event_store.run.working_directory
        async with self.lock:
            await self.attach_directory(directory)
        self._authors.activity_file.publish_run(directory, self._environment.get_notebook_path())
        if self._settings.checkpoints:
            await self._environment.listen_for_saves(self._overwrite_guard.handle_user_save)
        self._overwrite_guard.start_polling()

    @asynccontextmanager
    async def track_agent_work(self) -> AsyncIterator[None]:
        """Take a snapshot before and after a tool call, a check or a score."""
        # Repeat a slow snapshot, since the user may have saved another file during it.
        for _ in range(_MAX_SNAPSHOT_COUNT_BEFORE_WORK):
            start_time = time.monotonic()
            await self.require_directory()
            was_slow = time.monotonic() - start_time >= _SLOW_SNAPSHOT_SECONDS
            if not (was_slow and self._has_watcher_events()):
                break
        with self._authors.track_tool_call():
            yield
        await self.require_directory()

    async def require_directory(self) -> None:
        """Take a snapshot, and raise `RunInterrupted` if the working directory is gone."""
        snapshot = await self.take_snapshot()
        if isinstance(snapshot.failure, DirectoryLostError):
            detail = replace_surrogates(str(snapshot.failure))
            raise RunInterrupted(ev.RunPaused("folder_lost", detail))

    async def take_snapshot(
        self, is_thorough: bool = False, pinned_revision: str = "", is_outside_turn: bool = False
    ) -> SnapshotResult:
        """Store what has changed in the working directory. `SnapshotOptions` has the parameters.

        A failure is returned and shown as a warning, not raised. The snapshot completes even if
        the caller is cancelled, because its worker thread cannot be.
        """
        if not self._settings.checkpoints:
            return SnapshotResult(failure=UserError(CHECKPOINTS_DISABLED_MESSAGE))
        directory = self._event_store.run.working_directory
        snapshotter = self.snapshotters.get_open_snapshotter(directory)
        needs_scan = is_thorough or self._overwrite_guard.user_saved_paths or self.lock.locked()
        if not needs_scan and snapshotter and self._authors.is_attached_to(directory):
            start = self._authors.begin_snapshot(checks_processes=is_outside_turn)
            if snapshotter.is_known_unchanged:
                self._authors.end_snapshot(start, has_read_maps=False)
                revision = snapshotter.history.revision
                return SnapshotResult(revision, agent_revision=revision)
        options = SnapshotOptions(is_thorough, pinned_revision, is_outside_turn)
        return await asyncio.shield(self._schedule_snapshot(options))

    async def take_snapshot_with_maps(self) -> SnapshotResult:
        """Take a snapshot that is thorough only if the kernel has a writable memory map."""
        mapped_paths = list_writable_maps(Path(self._event_store.run.working_directory))
        return await self.take_snapshot(is_thorough=bool(mapped_paths))

    async def close(self) -> None:
        self._overwrite_guard.stop_polling()
        async with self.lock:
            self._authors.close()
            self.snapshotters.close()

    def _has_watcher_events(self) -> bool:
        """Return whether files have changed since the last snapshot, and no other is running."""
        directory = self._event_store.run.working_directory
        snapshotter = self.snapshotters.get_open_snapshotter(directory)
        return not self.lock.locked() and snapshotter is not None and snapshotter.was_touched

    def _schedule_snapshot(self, options: SnapshotOptions) -> asyncio.Task[SnapshotResult]:
        task = asyncio.create_task(self._run_snapshot(options))
        self._snapshot_tasks.add(task)  # The event loop holds only a weak reference.
        task.add_done_callback(self._snapshot_tasks.discard)
        self._runtime_status.watch_task(task)
        return task

    async def _run_snapshot(self, options: SnapshotOptions) -> SnapshotResult:
        async with self.lock:
            run = self._event_store.run
            if not self._authors.is_attached_to(run.working_directory):
                await self.attach_directory(run.working_directory)
            result = SnapshotResult()
            saved_paths = self._overwrite_guard.take_saved_paths()
            start = self._authors.begin_snapshot(checks_processes=options.is_outside_turn)
            try:
                await asyncio.to_thread(self._writer.write_snapshot, options, saved_paths, result)
            except Exception as error:
                _logger.debug("The snapshot of the files failed", exc_info=True)
                result.failure = error
                self._overwrite_guard.requeue_saved_paths(saved_paths)
            if result.revision:
                self._authors.end_snapshot(start, has_read_maps=options.is_thorough)
            self._emit_checkpoints(run, result)
            self._update_warnings(run.working_directory, result.failure)
            return result

    def _emit_checkpoints(self, run: Run, result: SnapshotResult) -> None:
        if "files" not in run.checkpoints.revisions and run.progress.turn_number == 0:
            return  # Checkpoint 0 is yet to be saved, and will include these changes.
        for author, revision in result.pending_checkpoints:
            revisions = self._variables.build_revisions(revision)
            event = ev.CheckpointSaved(run.progress.next_number, author, revisions)
            self._event_store.emit_event(event)

    def _update_warnings(self, directory: str, failure: Exception | None) -> None:
        save_warning = ""
        if failure and not isinstance(failure, DirectoryLostError):  # That pauses the run instead.
            save_warning = f"The files could not be saved: {failure}"
        self._runtime_status.set_warning("saving", save_warning)
        undo_warning = ""
        if Path(directory, STAGING_DIRECTORY_NAME).exists():
            undo_warning = "An undo was cut short. Run it again."
        self._runtime_status.set_warning("undo", undo_warning)
        if snapshotter := self.snapshotters.get_open_snapshotter(directory):
            paths = snapshotter.list_unprotected_paths()
            self._runtime_status.set_warning("unprotected", describe_unprotected_paths(paths))


def describe_unprotected_paths(paths: list[str]) -> str:
    """Return the warning that the store has no copy of `paths`, or "" if there are none."""
    if not paths:
        return ""
    reason = "no room in the store, too many files, or unreadable"
    return f"Not protected by undo ({reason}): {format_list(paths)}"
