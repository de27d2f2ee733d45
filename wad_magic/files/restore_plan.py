"""Deciding what an undo does to each path. Planning modifies no file."""

import stat
from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from wad_magic.files.databases import WAL_INDEX_SUFFIX, find_databases
from wad_magic.files.repositories import RepositoryInspector
from wad_magic.files.scanner import is_disposable
from wad_magic.files.snapshotter import FileSnapshotter
from wad_magic.journal.events import AGENT_AUTHORS
from wad_magic.storage.history import (
    FileChange,
    FileVersion,
    find_repository,
    is_directory,
    is_same_content,
    lacks_copy,
    list_parents,
)
from wad_magic.storage.revert_policy import RevertPolicy

NOTES_FILE_NAME = "WAD_NOTES.md"
_DEFAULT_DIRECTORY_VERSION = FileVersion(stat.S_IFDIR | 0o755, 0, 0, 0, ())

_ChangesByPath = dict[str, list[FileChange]]


@dataclass
class RestorePlan:
    """The versions to restore, and each way in which the result differs from the checkpoint."""

    versions: dict[str, FileVersion | None] = field(default_factory=dict)
    kept: list[str] = field(default_factory=list)  # The agent did not change these.
    conflicts: list[str] = field(default_factory=list)  # These get another author's last version.
    uncertain_kept: list[str] = field(default_factory=list)  # These get an unknown author's.
    uncertain_reverted: list[str] = field(default_factory=list)  # These lose an unknown author's.
    blocked: list[str] = field(default_factory=list)  # A copy is missing, or the path is occupied.
    missing: list[str] = field(default_factory=list)  # The turn's own version is not in the store.
    never_restored: list[str] = field(default_factory=list)  # Repositories and the agent's notes.
    databases: dict[str, list[str]] = field(default_factory=dict)  # See `find_databases`.
    has_damaged_history: bool = False  # A change set before the checkpoint could not be read.

    @property
    def is_exact(self) -> bool:
        """Whether the result equals the checkpoint."""
        return not (
            self.kept
            or self.conflicts
            or self.uncertain_kept
            or self.blocked
            or self.never_restored
            or self.has_damaged_history
        )

    def list_database_files(self, path: str) -> list[str]:
        """Return all files of the database that `path` belongs to, or else only `path`."""
        return self.databases.get(path, [path])

    def exclude_path(self, path: str) -> None:
        """Move `path`, and the other files of its database, from `versions` to `blocked`."""
        for member in self.list_database_files(path):
            if member in self.versions:
                del self.versions[member]
                self.blocked.append(member)


def plan_file_restore(
    snapshotter: FileSnapshotter,
    position: int,
    policy: RevertPolicy,
    names: Collection[str] = (),
    report_paths: Collection[str] = (),
    is_excluded: Callable[[str], bool] = lambda _: False,
) -> RestorePlan:
    """Plan the restore of the history's `position`, limited to the paths `names` if there are any.

    The name "" selects every path. `report_paths` are restored only if the agent or an undo has
    changed them, and a path for which `is_excluded` is true is not restored.
    """
    planner = _RestorePlanner(snapshotter, position, policy, names)
    return planner.build_plan(report_paths, is_excluded)


def keep_parent_directories(plan: RestorePlan, snapshotter: FileSnapshotter) -> None:
    """Adjust `plan` so that every path that remains or is restored has its parent directories."""
    history = snapshotter.history
    versions = plan.versions
    for path in sorted(versions, reverse=True):
        if is_directory(history.get_current_version(path)) and not is_directory(versions[path]):
            names = _list_entry_names(snapshotter.working_directory / path)
            children = [f"{path}/{name}" for name in names]
            remaining = [p for p in children if p not in versions or versions[p] is not None]
            if remaining:
                # A remaining child that is in the history is reported in its own right.
                if versions[path] or not all(
                    child in history.latest_changes for child in remaining
                ):
                    plan.blocked.append(path)
                del versions[path]
    for path in sorted(path for path, version in versions.items() if version):
        parents = {p: versions.get(p, history.get_current_version(p)) for p in list_parents(path)}
        if any(v and (not is_directory(v) or lacks_copy(v)) for v in parents.values()):
            plan.exclude_path(path)
        elif path in versions:
            for parent, version in parents.items():
                if version is None:
                    versions[parent] = _DEFAULT_DIRECTORY_VERSION


class _RestorePlanner:
    """Builds one `RestorePlan` from the changes since `position`."""

    def __init__(
        self,
        snapshotter: FileSnapshotter,
        position: int,
        policy: RevertPolicy,
        names: Collection[str],
    ) -> None:
        self._snapshotter = snapshotter
        self._history = snapshotter.history
        self._position = position
        self._policy = policy
        self._names = names
        self._changes = self._history.group_changes_by_path(position, self._history.end_position)
        self._plan = RestorePlan(
            databases=find_databases(snapshotter, self._changes),
            has_damaged_history=not self._history.is_complete_at(position),
        )

    def build_plan(
        self, report_paths: Collection[str], is_excluded: Callable[[str], bool]
    ) -> RestorePlan:
        """Return the plan. See `plan_file_restore` for the parameters."""
        plan = self._plan
        repository_changes: dict[str, _ChangesByPath] = defaultdict(dict)
        unlisted_directories = self._find_unlisted_directories()
        for path, changes in sorted(self._changes.items()):
            is_selected = self._is_selected(path)
            if path in unlisted_directories and (is_selected or self._contains_named_path(path)):
                self._report_unlisted_directory(path)
            if not is_selected or not unlisted_directories.isdisjoint((path, *list_parents(path))):
                continue
            repository = _get_repository(path, changes)
            if repository and not self._is_restored_by_name(repository):
                repository_changes[repository][path] = changes
            elif is_excluded(path):
                plan.never_restored.append(path)
            elif path.rpartition("/")[2] == NOTES_FILE_NAME and path not in self._names:
                self._plan_notes(path)
            elif path not in report_paths or any(c.author in ("agent", "undo") for c in changes):
                self._plan_path(path)
        self._complete_databases()
        for path in list(plan.blocked):
            plan.exclude_path(path)
        for repository, changes_by_path in repository_changes.items():
            self._plan_repository(repository, changes_by_path)
        self._exclude_paths_without_copy()
        keep_parent_directories(plan, self._snapshotter)
        return plan

    @cached_property
    def _earlier_changes(self) -> _ChangesByPath:
        return self._history.group_changes_by_path(0, self._position)

    def _find_unlisted_directories(self) -> set[str]:
        """Return the directories whose contents are not listed now, or were not at the checkpoint.

        The paths inside them only appear to have been added or deleted.
        """
        return {
            path
            for path, changes in self._changes.items()
            if any(is_directory(v) and lacks_copy(v) for v in (changes[0].old, changes[-1].new))
        }

    def _is_selected(self, path: str) -> bool:
        if not self._names:
            return True
        selecting_names = ("", *list_parents(path), *self._plan.list_database_files(path))
        return any(name in self._names for name in selecting_names)

    def _contains_named_path(self, directory: str) -> bool:
        return any(directory in list_parents(name) for name in self._names)

    def _is_restored_by_name(self, repository: str) -> bool:
        """Return whether the user named `repository` or a path in it, making it ordinary files."""
        is_named = any(f"{name}/".startswith(f"{repository}/") for name in self._names)
        return is_named and self._policy.requester in ("user_by_name", "protection")

    def _report_unlisted_directory(self, path: str) -> None:
        changes = self._changes[path]
        was_listed = is_directory(changes[0].old) and not lacks_copy(changes[0].old)
        if was_listed or any(map(self._policy.may_revert, changes)):
            self._plan.blocked.append(path)
        else:
            self._plan.kept.append(path)

    def _plan_notes(self, path: str) -> None:
        """Keep the agent's notes at their latest version, and revert only their deletion."""
        changes = self._changes[path]
        last_change = changes[-1]
        version = last_change.new
        if (
            version is None
            and last_change.author != "undo"
            and self._policy.may_revert(last_change)
        ):
            version = last_change.old
            self._plan.versions[path] = version
        if not is_same_content(changes[0].old, version):
            self._plan.never_restored.append(path)

    def _plan_path(self, path: str) -> None:
        plan = self._plan
        changes = self._changes[path]
        members = plan.list_database_files(path)
        if path.endswith(WAL_INDEX_SUFFIX) and len(members) > 1 and changes[-1].new:
            return  # Reading a database is enough to change this index, and SQLite rebuilds it.
        related_changes = [
            change
            for member in members
            if member != path and not member.endswith(WAL_INDEX_SUFFIX)
            for change in self._changes.get(member, [])
        ]
        decision = self._policy.choose_version(changes, is_same_content, related_changes)
        if decision.is_target_lost:
            plan.blocked.append(path)
            return
        if decision.kept_change and not is_same_content(decision.target, changes[0].old):
            if decision.kept_change.author == "unknown":
                plan.uncertain_kept.append(path)
            elif any(change.author in AGENT_AUTHORS for change in (*changes, *related_changes)):
                plan.conflicts.append(path)
            else:
                plan.kept.append(path)
        if not is_same_content(decision.target, changes[-1].new):
            plan.versions[path] = decision.target
            if decision.reverts_uncertain:
                plan.uncertain_reverted.append(path)

    def _complete_databases(self) -> None:
        """Replace every file of a database, so that an open connection cannot write to any."""
        plan = self._plan
        for path in list(plan.versions):
            for member in plan.databases.get(path, ()):
                current = self._history.get_current_version(member)
                if current and member not in plan.versions:
                    plan.versions[member] = None if member.endswith(WAL_INDEX_SUFFIX) else current

    def _plan_repository(self, repository: str, changes: _ChangesByPath) -> None:
        """Restore `repository` if it was destroyed, and otherwise only repair it."""
        inspector = RepositoryInspector(self._snapshotter, repository, changes, self._policy)
        destroyed_versions = inspector.find_versions_before_destruction()
        for path, version in (destroyed_versions or inspector.find_repairs()).items():
            if not is_same_content(version, self._history.get_current_version(path)):
                self._plan.versions[path] = version
        if not destroyed_versions and inspector.has_changed_references():
            self._plan.never_restored.append(repository)

    def _exclude_paths_without_copy(self) -> None:
        """Exclude each path whose target version or current version is not in the store."""
        plan = self._plan
        for path, target in list(plan.versions.items()):
            if lacks_copy(target) or lacks_copy(self._history.get_current_version(path)):
                is_unsaved_file = lacks_copy(target) and not is_directory(target)
                if is_unsaved_file and self._is_from_turn(path, target):
                    plan.missing.append(path)
                plan.exclude_path(path)
            elif target and not self._snapshotter.chunk_store.has_chunks(target.chunks or ()):
                plan.missing.append(path)
                plan.exclude_path(path)

    def _is_from_turn(self, path: str, version: FileVersion | None) -> bool:
        """Return whether the agent or an undo had set `path` to `version` at the checkpoint."""
        if path not in self._earlier_changes:
            return False
        change = self._earlier_changes[path][-1]
        return change.author in (*AGENT_AUTHORS, "undo") and change.new == version


def _get_repository(path: str, changes: list[FileChange]) -> str:
    """Return the `.git` directory that is or contains `path`, or ""."""
    was_directory = any(is_directory(change.old) or is_directory(change.new) for change in changes)
    is_repository = was_directory and path.rpartition("/")[2] == ".git"
    return find_repository(path) or (path if is_repository else "")


def _list_entry_names(directory: Path) -> list[str]:
    """Return the names in `directory`, except those of disposable caches."""
    try:
        return [entry.name for entry in directory.iterdir() if not is_disposable(entry)]
    except FileNotFoundError, NotADirectoryError:
        return []
