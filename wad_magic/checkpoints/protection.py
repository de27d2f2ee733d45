"""`--protect`: reverting the agent's changes to the named paths and variables."""

import asyncio
from functools import partial
from typing import NamedTuple

from wad_magic.attribution.resolver import AuthorResolver
from wad_magic.checkpoints.file_changes import list_leaf_paths
from wad_magic.checkpoints.file_tracker import FileTracker
from wad_magic.checkpoints.open_files import describe_open_paths, find_open_paths
from wad_magic.checkpoints.protected_names import to_relative_path
from wad_magic.checkpoints.protected_variables import PROTECTION_POLICY
from wad_magic.checkpoints.variable_tracker import VariableTracker
from wad_magic.descriptions.run_status import format_restore_hint, format_reverted_changes
from wad_magic.errors import UserError
from wad_magic.files.restore import restore_files
from wad_magic.files.restore_plan import RestorePlan, plan_file_restore
from wad_magic.files.snapshotter import FileSnapshotter
from wad_magic.journal import events as ev
from wad_magic.journal.event_store import EventStore
from wad_magic.journal.runtime_status import RuntimeStatus
from wad_magic.util.formatting import format_list
from wad_magic.util.text import replace_surrogates


class _RevertResult(NamedTuple):
    """The protected names that were restored, and those that could not be."""

    restored: list[str]
    failed: list[str]


class PathProtector:
    """Enforces `--protect`. A protected name is a variable, or a path that starts with `./`."""

    def __init__(
        self,
        event_store: EventStore,
        runtime_status: RuntimeStatus,
        authors: AuthorResolver,
        file_tracker: FileTracker,
        variables: VariableTracker,
    ) -> None:
        self._event_store = event_store
        self._runtime_status = runtime_status
        self._authors = authors
        self._file_tracker = file_tracker
        self._variables = variables
        self._previous_checkpoint: int | None = None  # Has the files from before the revert.

    async def protect_new_names(self) -> None:
        """Record the baseline of each name that the user has added. Call before the agent works."""
        run = self._event_store.run
        protected = run.checkpoints.protected_since
        new_names = tuple(name for name in run.options.protect if name not in protected)
        if not new_names:
            return
        snapshot = await self._file_tracker.take_snapshot()
        revisions = {"files": snapshot.revision}
        if self._variables.is_enabled:
            await self._variables.request_snapshot()
            revisions["variables"] = self._variables.snapshotter.history.revision
        self._event_store.emit_event(ev.ProtectionStarted(new_names, revisions))

    async def revert_protected_changes(self) -> tuple[str, ...]:
        """Revert the agent's changes to protected names, and return those that remain changed."""
        protected = self._event_store.run.checkpoints.protected_since
        baselines = {name: protected[name] for name in protected if name.startswith("./")}
        variable_names = [name for name in protected if name not in baselines]
        self._previous_checkpoint = None
        restored: list[str] = []
        failed: list[str] = []
        for names, revert_names in (
            (list(baselines), partial(self._revert_files, baselines)),
            (variable_names, self._revert_variables),
        ):
            if not names:
                continue
            try:
                result = await revert_names()
            except (UserError, OSError) as error:
                result = _RevertResult([], [f"{format_list(names)} ({error})"])
            restored += result.restored
            failed += result.failed
        event = ev.ProtectedChangesReverted(
            tuple(map(replace_surrogates, restored)),
            tuple(map(replace_surrogates, failed)),
            self._previous_checkpoint,
        )
        if restored or failed:
            self._report_revert(event)
        return event.failed

    def _report_revert(self, event: ev.ProtectedChangesReverted) -> None:
        """Journal `event`, and tell the agent and the user about it."""
        self._event_store.emit_event(event)
        description = format_reverted_changes(event)
        advice = "The user has protected these. Leave them as they are, and work on a copy."
        self._event_store.emit_event(ev.NoteQueued(f"{description} {advice}"))
        self._runtime_status.set_warning("protection", description + format_restore_hint(event))

    async def _revert_files(self, baselines: dict[str, ev.Revisions]) -> _RevertResult:
        if not all(revisions["files"] for revisions in baselines.values()):
            raise UserError("the files could not be saved when their protection began")
        snapshot = await self._file_tracker.take_snapshot_with_maps()
        if snapshot.failure:
            raise UserError(str(snapshot.failure))
        async with self._file_tracker.lock:
            directory = self._event_store.run.working_directory
            snapshotter = self._file_tracker.snapshotters.open_snapshotter(directory)
            plan = await asyncio.to_thread(_plan_revert, snapshotter, baselines)
            if plan.versions:
                await self._apply_plan(snapshotter, plan)
        return _RevertResult(list_leaf_paths(plan.versions), sorted(set(plan.blocked)))

    async def _apply_plan(self, snapshotter: FileSnapshotter, plan: RestorePlan) -> None:
        # A change by an unknown author may be the user's, so a checkpoint keeps it restorable.
        revisions = self._variables.build_revisions(snapshotter.history.revision)
        number = self._event_store.run.progress.next_number
        self._previous_checkpoint = number
        self._event_store.emit_event(ev.CheckpointSaved(number, "undo", revisions))
        if open_paths := await asyncio.to_thread(find_open_paths, plan, snapshotter):
            self._runtime_status.set_warning("open files", describe_open_paths(open_paths))
        await asyncio.to_thread(restore_files, snapshotter, plan, PROTECTION_POLICY.requester)
        self._authors.release_paths(plan.versions)

    async def _revert_variables(self) -> _RevertResult:
        """Collect the result of the reverts that follow each snapshot of the agent's changes."""
        if self._variables.has_unsaved_agent_changes:
            await self._variables.request_snapshot()
        revisions, failures = self._variables.get_revision()
        if "variables" not in revisions:
            raise UserError(failures.get("variables", "Saving variables is switched off."))
        protected = self._variables.protected
        return _RevertResult(protected.take_restored_names(), protected.failures)


def _plan_revert(snapshotter: FileSnapshotter, baselines: dict[str, ev.Revisions]) -> RestorePlan:
    """Return one plan that restores each protected path in `baselines` to its revision there."""
    plan = RestorePlan()
    for name, revisions in baselines.items():
        position = snapshotter.history.get_position(revisions["files"])
        paths = [to_relative_path(name)]
        path_plan = plan_file_restore(snapshotter, position, PROTECTION_POLICY, paths)
        plan.versions |= path_plan.versions
        plan.databases |= path_plan.databases
        plan.blocked += path_plan.blocked
    return plan
