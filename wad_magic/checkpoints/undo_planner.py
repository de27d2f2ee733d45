"""Deciding what an undo changes. Planning takes snapshots, and restores nothing."""

import asyncio
import errno
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from msgspec.structs import replace

from wad_magic.checkpoints.file_changes import list_leaf_paths
from wad_magic.checkpoints.file_tracker import FileTracker
from wad_magic.checkpoints.open_files import exclude_open_files, find_open_paths
from wad_magic.checkpoints.protected_names import to_relative_path
from wad_magic.checkpoints.turns import Turn, TurnHistory
from wad_magic.checkpoints.undo_names import resolve_undo_names
from wad_magic.checkpoints.undo_request import UndoRequest, UndoResult
from wad_magic.checkpoints.variable_tracker import VariableTracker
from wad_magic.checkpoints.variable_undo import VariableUndo, plan_variable_undo
from wad_magic.descriptions.run_status import format_undo_target
from wad_magic.environment.protocol import KernelEnvironment
from wad_magic.errors import UserError
from wad_magic.files.restore_plan import RestorePlan, plan_file_restore
from wad_magic.files.snapshotter import DirectoryDeletedError, FileSnapshotter
from wad_magic.journal import events as ev
from wad_magic.journal.event_store import EventStore
from wad_magic.storage.history import list_parents
from wad_magic.storage.revert_policy import RevertPolicy
from wad_magic.util.formatting import format_list
from wad_magic.util.text import replace_surrogates

_MAX_NAME_COUNT = 20


@dataclass(frozen=True)
class UndoTarget:
    """The checkpoint that a request refers to."""

    turn: Turn
    revisions: ev.Revisions
    options: ev.RunOptions  # Those of the checkpoint's run.
    snapshotter: FileSnapshotter
    position: int  # In the file history.


@dataclass(frozen=True)
class UndoScope:
    """What an undo applies to, with the plan for the variables among it."""

    paths: list[str]
    variable_names: list[str]
    policy: RevertPolicy
    variable_undo: VariableUndo


class UndoPlanner:
    """Call its methods in order, and hold the file tracker's lock from `plan_files` on."""

    def __init__(
        self,
        event_store: EventStore,
        environment: KernelEnvironment,
        file_tracker: FileTracker,
        variables: VariableTracker,
        find_inputs: Callable[[ev.RunOptions], set[str]],
    ) -> None:
        self._event_store = event_store
        self._environment = environment
        self._file_tracker = file_tracker
        self._variables = variables
        self._find_inputs = find_inputs

    async def find_target(self, request: UndoRequest) -> UndoTarget:
        """Return the requested checkpoint, or raise `UserError` if it cannot be restored."""
        directory = self._event_store.run.working_directory
        turns = await asyncio.to_thread(TurnHistory, self._event_store.journal, request.runs_ago)
        turn, revisions = turns.get_checkpoint(request.target)
        if str(turns.working_directory) != directory:
            raise UserError(
                f"That run worked in {turns.working_directory}, and the latest in {directory}."
            )
        snapshotter = await asyncio.to_thread(
            self._file_tracker.snapshotters.open_snapshotter, directory
        )
        position = snapshotter.history.get_position(revisions["files"])
        return UndoTarget(turn, revisions, turns.options, snapshotter, position)

    async def validate_names(self, request: UndoRequest, target: UndoTarget) -> None:
        """Raise `UserError` if one of `request.names` is neither a path nor a variable."""
        await self._file_tracker.take_snapshot()
        resolve_undo_names(list(request.names), target.snapshotter, self._variables)

    async def snapshot_files(self, request: UndoRequest, target: UndoTarget) -> None:
        """Save the present files. A working directory that was deleted is created again."""
        directory = target.snapshotter.working_directory
        revision = target.revisions["files"]
        snapshot = await self._file_tracker.take_snapshot(
            is_thorough=True, pinned_revision=revision
        )
        is_history_empty = not target.snapshotter.history.latest_changes
        was_deleted = isinstance(snapshot.failure, DirectoryDeletedError) or is_history_empty
        if snapshot.failure and was_deleted and not request.is_dry_run and not directory.exists():
            directory.mkdir(parents=True)
            if not Path().stat().st_nlink:  # The kernel's current directory is the deleted one.
                os.chdir(directory)
            snapshot = await self._file_tracker.take_snapshot(
                is_thorough=True, pinned_revision=revision
            )
        if snapshot.failure:
            raise UserError(
                "Nothing was changed, since the present files cannot be saved first: "
                f"{describe_storage_error(snapshot.failure)}"
            )

    async def plan_variables(self, request: UndoRequest, target: UndoTarget) -> UndoScope:
        """Resolve the requested names, save the present variables, and plan their restore."""
        variables = self._variables
        paths, names = resolve_undo_names(list(request.names), target.snapshotter, variables)
        policy = RevertPolicy(request.requester, self._build_uncertain_filter(request, target))
        variable_undo = VariableUndo()
        if names or not request.names:
            variable_undo = await plan_variable_undo(
                variables, target.turn, target.revisions, names, policy
            )
        elif variables.may_have_unsaved_changes:
            await variables.request_snapshot()
        return UndoScope(paths, names, policy, variable_undo)

    async def plan_files(
        self, request: UndoRequest, target: UndoTarget, scope: UndoScope
    ) -> UndoResult:
        """Plan the restore of the files, and return the result that a dry run shows."""
        snapshotter = target.snapshotter
        event = ev.CheckpointRestored(
            target.turn.number,
            self._variables.build_revisions(snapshotter.history.revision),
            request.runs_ago,
            names=tuple(dict.fromkeys([*scope.paths, *scope.variable_names])),
            as_scored=target.revisions["files"] != target.turn.revisions_after.get("files"),
            initiator=request.initiator,
            includes_uncertain=request.includes_uncertain,
        )
        includes_files = bool(scope.paths or not request.names)
        plan = RestorePlan()
        if includes_files:
            plan = await asyncio.to_thread(self._build_file_plan, request, target, scope)
        if plan.missing:
            raise UserError(_describe_missing_copies(event, plan))
        if request.initiator != "user":  # Nobody is present to reopen a replaced file.
            is_input = scope.policy.includes_uncertain
            await asyncio.to_thread(exclude_open_files, plan, snapshotter, is_input)
        notebook_path = os.path.relpath(
            self._environment.get_notebook_path() or "/", snapshotter.working_directory
        )
        return UndoResult(
            event,
            plan,
            open_paths=await asyncio.to_thread(find_open_paths, plan, snapshotter),
            notebook_path=notebook_path if plan.versions.get(notebook_path) else "",
            variables=scope.variable_undo,
            includes_files=includes_files,
        )

    def _build_file_plan(
        self, request: UndoRequest, target: UndoTarget, scope: UndoScope
    ) -> RestorePlan:
        snapshotter = target.snapshotter
        reports = {
            os.path.relpath(path, snapshotter.working_directory)
            for path in self._event_store.state.reports
        }
        return plan_file_restore(
            snapshotter, target.position, scope.policy, scope.paths, reports, request.is_excluded
        )

    def _build_uncertain_filter(
        self, request: UndoRequest, target: UndoTarget
    ) -> Callable[[str], bool]:
        """Return a predicate for the names that are reverted although their author is unknown."""
        if request.includes_uncertain:
            return lambda _: True

        @cache
        def get_inputs() -> set[str]:
            protected_names = set(map(to_relative_path, target.options.protect))
            return self._find_inputs(target.options) | protected_names

        return lambda name: not get_inputs().isdisjoint(("", name, *list_parents(name)))


def describe_storage_error(error: Exception) -> str:
    """Return the message of `error`, with advice if the disk is full."""
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return f"{error}. Free some disk space, and try again."
    return str(error)


def _describe_missing_copies(event: ev.CheckpointRestored, plan: RestorePlan) -> str:
    text = (
        f"Nothing was changed. The store has no copy of {format_list(plan.missing)} from "
        f"{format_undo_target(event)}: those copies are gone or were never made, because "
        "the store was full."
    )
    if other_paths := list_leaf_paths(plan.versions):
        names = tuple(other_paths) if len(other_paths) <= _MAX_NAME_COUNT else ("NAME",)
        text += f" To restore only the others: %wad {replace(event, names=names).command}"
    return replace_surrogates(text)
