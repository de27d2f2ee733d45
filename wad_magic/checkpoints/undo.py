"""Restoring a checkpoint, for `%wad undo`, the agent's `restore` tool and `--keep-best`."""

import asyncio
import dataclasses

from wad_magic.attribution.resolver import AuthorResolver
from wad_magic.checkpoints.file_tracker import FileTracker
from wad_magic.checkpoints.open_files import describe_open_paths
from wad_magic.checkpoints.undo_planner import UndoPlanner, UndoTarget, describe_storage_error
from wad_magic.checkpoints.undo_request import UndoRequest, UndoResult
from wad_magic.checkpoints.variable_tracker import VariableTracker
from wad_magic.environment.protocol import KernelEnvironment
from wad_magic.errors import UserError
from wad_magic.files.restore import restore_files
from wad_magic.journal import events as ev
from wad_magic.journal.event_store import EventStore
from wad_magic.journal.runtime_status import RuntimeStatus
from wad_magic.util.text import replace_surrogates

_MAX_JOURNALED_PATH_COUNT = 20


class CheckpointRestorer:
    """Applies what `planner` decides, and journals it so that the undo can itself be undone."""

    def __init__(
        self,
        event_store: EventStore,
        runtime_status: RuntimeStatus,
        environment: KernelEnvironment,
        authors: AuthorResolver,
        file_tracker: FileTracker,
        variables: VariableTracker,
        planner: UndoPlanner,
    ) -> None:
        self._event_store = event_store
        self._runtime_status = runtime_status
        self._environment = environment
        self._authors = authors
        self._file_tracker = file_tracker
        self._variables = variables
        self._planner = planner

    async def restore_checkpoint(self, request: UndoRequest) -> UndoResult:
        """Restore the files and variables of `request.target`, or in a dry run only plan that."""
        target = await self._planner.find_target(request)
        had_jobs = bool(self._event_store.state.jobs and request.stop_processes)
        if request.stop_processes and not request.is_dry_run:
            if had_jobs and request.names:  # A mistyped name must not terminate any job.
                await self._planner.validate_names(request, target)
            await request.stop_processes()
        await self._planner.snapshot_files(request, target)
        scope = await self._planner.plan_variables(request, target)
        async with self._file_tracker.lock:
            result = await self._planner.plan_files(request, target, scope)
            result = dataclasses.replace(result, had_jobs=had_jobs)
            if request.is_dry_run:
                return result
            await self._restore_files(request, target, result)
            previous_checkpoint = self._emit_previous_state(result)
            result = dataclasses.replace(result, previous_checkpoint=previous_checkpoint)
            await self._restore_variables(request, target, result)
            self._emit_restored_state(target, result)
        return result

    async def _restore_files(
        self, request: UndoRequest, target: UndoTarget, result: UndoResult
    ) -> None:
        plan = result.plan
        try:
            if plan.versions:
                await asyncio.to_thread(restore_files, target.snapshotter, plan, request.requester)
        except (OSError, UserError) as error:
            reason = describe_storage_error(error)
            raise UserError(f"The undo failed, and nothing was changed: {reason}") from None
        self._authors.release_paths(plan.versions)
        if result.open_paths and request.initiator != "user":
            self._runtime_status.set_warning("open files", describe_open_paths(result.open_paths))

    async def _restore_variables(
        self, request: UndoRequest, target: UndoTarget, result: UndoResult
    ) -> None:
        directory = target.snapshotter.working_directory
        files = [directory / path for path in result.plan.versions]
        await self._environment.run_on_main_thread(
            lambda: result.variables.apply_plan(
                self._variables, self._environment, str(directory), files, request.requester
            )
        )
        if self._variables.is_enabled and not (request.names or result.variables.skip_reason):
            self._variables.snapshotter.discard_unrecovered_variables()

    def _emit_previous_state(self, result: UndoResult) -> int:
        """Return the number of a checkpoint that holds the state from before the undo."""
        run = self._event_store.run
        if result.event.initiator == "keep_best":
            return run.progress.turn_number  # The turn that is rolled back has just been saved.
        if result.event.initiator == "user" and run.progress.phase != "between":
            self._event_store.emit_event(ev.TurnEnded(cut_short=True))
        number = run.progress.next_number
        self._event_store.emit_event(ev.CheckpointSaved(number, "undo", result.event.revisions))
        return number

    def _emit_restored_state(self, target: UndoTarget, result: UndoResult) -> None:
        event = result.event
        event.revisions = self._variables.build_revisions(target.snapshotter.history.revision)
        event.evaluation = self._find_valid_evaluation(target, result) or ev.EvaluationResult()
        changed_paths = result.changed_paths[:_MAX_JOURNALED_PATH_COUNT]
        event.changed = tuple(map(replace_surrogates, changed_paths))
        event.previous_checkpoint = result.previous_checkpoint or 0
        self._event_store.emit_event(event)

    def _find_valid_evaluation(
        self, target: UndoTarget, result: UndoResult
    ) -> ev.EvaluationResult | None:
        """Return the evaluation that holds for the state after the undo, if one is known."""
        plan = result.plan
        is_partial = bool(result.event.names or plan.conflicts or plan.blocked)
        kept_paths = (*plan.kept, *plan.uncertain_kept)
        if not is_partial and all(path.endswith(".ipynb") for path in kept_paths):
            return target.turn.valid_evaluation
        return None if plan.versions else self._event_store.run.scoreboard.latest_evaluation
