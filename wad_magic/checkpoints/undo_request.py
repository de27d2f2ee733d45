"""The request for an undo, and its result."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from wad_magic.checkpoints.file_changes import list_leaf_paths
from wad_magic.checkpoints.turns import TurnSelector
from wad_magic.checkpoints.variable_undo import VariableUndo
from wad_magic.files.restore_plan import RestorePlan
from wad_magic.journal import events as ev
from wad_magic.storage.history import UndoRequester, find_repository, is_directory


@dataclass(frozen=True)
class UndoRequest:
    """Which checkpoint to restore, on whose behalf, and with which restrictions."""

    target: TurnSelector
    initiator: Literal["user", "agent", "keep_best"]
    runs_ago: int = 0
    names: Sequence[str] = ()  # If there are any, only these paths and variables are restored.
    is_dry_run: bool = False
    includes_uncertain: bool = False
    is_excluded: Callable[[str], bool] = lambda _: False  # True for a path that must not change.
    stop_processes: Callable[[], Awaitable[None]] | None = None  # Called before any change.

    @property
    def requester(self) -> UndoRequester:
        """The requester for the revert policy. Only the user may revert their own work."""
        return "user_by_name" if self.names and self.initiator == "user" else self.initiator


@dataclass(frozen=True)
class UndoResult:
    """What an undo did, or in a dry run would do."""

    event: ev.CheckpointRestored
    plan: RestorePlan
    open_paths: list[str]  # Replaced files to which the kernel has a handle.
    notebook_path: str  # Empty unless the notebook is among the files that change.
    variables: VariableUndo
    includes_files: bool  # False if only variables were named.
    had_jobs: bool = False
    previous_checkpoint: int | None = None  # None in a dry run.

    @property
    def is_dry_run(self) -> bool:
        return self.previous_checkpoint is None

    @property
    def changed_paths(self) -> list[str]:
        """The paths to report: no directory that has a listed path, and `.git` as one entry."""
        versions = {
            find_repository(path) or path: version for path, version in self.plan.versions.items()
        }
        file_paths = {
            path for path, version in versions.items() if version and not is_directory(version)
        }
        return sorted(file_paths.union(list_leaf_paths(versions)))
