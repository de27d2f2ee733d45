"""The part of an undo that concerns variables and modules, and the result of `wad_magic.load`."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from wad_magic.checkpoints.turns import Turn
from wad_magic.checkpoints.variable_changes import format_reasons
from wad_magic.checkpoints.variable_tracker import VariableTracker
from wad_magic.descriptions.run_status import format_undo_target
from wad_magic.environment.protocol import KernelEnvironment
from wad_magic.errors import UserError
from wad_magic.journal import events as ev
from wad_magic.storage.history import UndoRequester
from wad_magic.storage.revert_policy import RevertPolicy
from wad_magic.util.formatting import format_list
from wad_magic.variables.process_state import PSEUDO_VARIABLE_NAMES
from wad_magic.variables.restore_plan import (
    VariableRestorePlan,
    get_versions_at,
    plan_variable_restore,
)
from wad_magic.variables.snapshotter import VariableSnapshotter, describe_load_error

_MAX_NAME_COUNT = 50


@dataclass
class VariableUndo:
    """A plan for restoring variables, and after `apply_plan` its result."""

    plan: VariableRestorePlan = field(default_factory=VariableRestorePlan)
    skip_reason: str = ""  # Set if no variable can be restored.
    load_errors: dict[str, str] = field(default_factory=dict)
    reload_results: dict[str, str] = field(default_factory=dict)  # By module: its error, or "".

    def apply_plan(
        self,
        variables: VariableTracker,
        environment: KernelEnvironment,
        directory: str,
        restored_files: list[Path],
        requester: UndoRequester,
    ) -> None:
        """Reload the modules of `restored_files` and restore the variables, on the main thread.

        Modules come first, because variables may be instances of their classes.
        """
        self.reload_results = environment.reload_modules(directory, restored_files)
        if self.plan.versions or (self.reload_results and variables.is_enabled):
            self.load_errors = variables.restore_variables(self.plan.versions, requester).failed

    def describe_result(self, event: ev.CheckpointRestored, is_dry_run: bool) -> Iterator[str]:
        """Yield the lines about variables and modules for the message about the undo `event`."""
        for title, names in self._group_names(is_dry_run).items():
            if names:
                yield f"{title}: {format_list(names, _MAX_NAME_COUNT)}"
        if conflicts := self.plan.conflicts:
            command = replace(event, names=tuple(conflicts[:_MAX_NAME_COUNT])).command
            yield (
                f"Your cells changed {format_list(conflicts, _MAX_NAME_COUNT)} as well as the "
                "agent, and your version is kept. To get the one from "
                f"{format_undo_target(event)}: %wad {command}"
            )
        if restore_errors := self._collect_restore_errors():
            yield f"Variables that cannot be rolled back: {format_reasons(restore_errors)}"
        reload_errors = {name: error for name, error in self.reload_results.items() if error}
        if reload_errors:
            yield f"Modules that could not be reloaded: {format_reasons(reload_errors)}"
        if self.skip_reason:
            yield f"Variables are not rolled back. {self.skip_reason}"

    def _group_names(self, is_dry_run: bool) -> dict[str, list[str]]:
        """Return the names of variables and modules under titles that state what the undo did."""
        plan = self.plan
        changed = sorted(name for name in plan.changing if name not in self.load_errors)
        deleted = [name for name in changed if plan.versions[name] is None]
        copied = plan.versions.keys() - {*plan.changing, *PSEUDO_VARIABLE_NAMES, *self.load_errors}
        restored_title = "Variables to restore" if is_dry_run else "Variables restored"
        deleted_title = "Variables to delete" if is_dry_run else "Variables deleted"
        return {
            restored_title: [name for name in changed if name not in deleted],
            deleted_title: deleted,
            "Variables kept, since the agent did not change them": plan.kept,
            "Uncertain who changed these variables, so kept": plan.uncertain_kept,
            "Uncertain who changed these variables, but taken back": plan.uncertain_reverted,
            "Replaced, though you had made them again in this kernel": plan.recreated,
            "Replaced by equal copies, to go on sharing objects with those": sorted(copied),
            "Still holding the objects from before, so make these again": sorted(plan.unshared),
            "Modules reloaded": [name for name, error in self.reload_results.items() if not error],
        }

    def _collect_restore_errors(self) -> dict[str, str]:
        """Return the reason for each variable that should have changed, but did not."""
        return {
            name: reason
            for name, reason in (self.plan.blocked | self.load_errors).items()
            if name in self.plan.blocked or name in self.plan.changing
        }


async def plan_variable_undo(
    variables: VariableTracker,
    turn: Turn,
    revisions: ev.Revisions,
    names: Collection[str],
    policy: RevertPolicy,
) -> VariableUndo:
    """Take a snapshot, and plan to restore `names`, or all variables, to `revisions` of `turn`.

    If that is impossible, the result has a `skip_reason`, or with `names` `UserError` is raised.
    """
    if not variables.is_enabled:
        reason = "Saving them is switched off."
    elif "variables" not in revisions:
        reason = turn.failures.get("variables") or "They were not saved at that point."
    else:
        variables.pin_revision(revisions["variables"])
        await variables.request_snapshot()
        history = variables.snapshotter.history
        reason = variables.get_revision().failures.get("variables", "")
        if not reason:
            try:
                position = history.get_position(revisions["variables"])
                return VariableUndo(plan_variable_restore(history, position, policy, names))
            except UserError as error:
                reason = str(error)
    if names:
        raise UserError(f"Nothing was changed, since the variables cannot be restored. {reason}")
    return VariableUndo(skip_reason=reason)


class SavedVariables(Mapping[str, Any]):
    """The variables at `revision`. Each is loaded on first access."""

    def __init__(self, snapshotter: VariableSnapshotter, revision: str) -> None:
        history = snapshotter.history
        versions = get_versions_at(history, history.get_position(revision))
        self._versions = {
            name: version for name, version in versions.items() if name not in PSEUDO_VARIABLE_NAMES
        }
        self._loader = snapshotter.create_loader()

    def __getitem__(self, name: str) -> Any:
        version = self._versions[name]
        if not version.chunks:
            raise KeyError(f"{name} was not saved: {version.save_error}")
        try:
            return self._loader.load_group(version.chunks)[name]
        except Exception as error:
            raise RuntimeError(f"{name} cannot be loaded: {describe_load_error(error)}") from error

    def __contains__(self, name: object) -> bool:
        version = self._versions.get(name) if isinstance(name, str) else None
        return bool(version and version.chunks)

    def __iter__(self) -> Iterator[str]:
        return (name for name in sorted(self._versions) if name in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __repr__(self) -> str:
        return f"<saved variables: {format_list(list(self), _MAX_NAME_COUNT)}>"
