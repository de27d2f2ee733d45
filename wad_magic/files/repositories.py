"""Distinguishing a git repository that the agent destroyed or damaged from one that it used."""

import re
import stat
import tempfile
from collections.abc import Mapping
from pathlib import Path

from wad_magic.errors import UserError
from wad_magic.files.git import run_git
from wad_magic.files.snapshotter import FileSnapshotter
from wad_magic.journal.events import POSSIBLE_AGENT_AUTHORS
from wad_magic.storage.history import FileChange, FileVersion
from wad_magic.storage.revert_policy import RevertPolicy
from wad_magic.util.loggers import get_logger

_logger = get_logger(__name__)

_REQUIRED_ENTRY_NAMES = ("HEAD", "objects", "refs")
_REFERENCE_PATH_PATTERN = re.compile(r"/(HEAD|config|packed-refs|(refs|reftable)/.*)$")
_BRANCH_PATH_PATTERN = re.compile(r"/(refs/heads|reftable)/")

_Versions = dict[str, FileVersion | None]


class RepositoryInspector:
    """Finds what to restore in the `.git` directory `repository`, given the `changes` inside it."""

    def __init__(
        self,
        snapshotter: FileSnapshotter,
        repository: str,
        changes: Mapping[str, list[FileChange]],
        policy: RevertPolicy,
    ) -> None:
        self._history = snapshotter.history
        self._chunk_store = snapshotter.chunk_store
        self._repository = repository
        self._git_directory_option = f"--git-dir={snapshotter.working_directory / repository}"
        self._changes = changes
        self._policy = policy
        self._required_paths = [f"{repository}/{name}" for name in _REQUIRED_ENTRY_NAMES]

    def find_versions_before_destruction(self) -> _Versions | None:
        """Return the versions that restore the repository to its state before it was destroyed.

        Return None if it was not destroyed, or if the user removed it.
        """
        changes = [change for path_changes in self._changes.values() for change in path_changes]
        deletion_positions = {change.position for change in changes if self._is_destructive(change)}
        user_commit_positions = [
            change.position
            for change in changes
            if change.author == "user" and _BRANCH_PATH_PATTERN.search(change.path)
        ]
        exists = all(map(self._history.get_current_version, self._required_paths))
        for position in sorted(deletion_positions):
            if exists and max(user_commit_positions, default=0) > position:
                continue  # The user has committed to the repository that is there now.
            replaced_versions = self._list_versions_replaced_since(position)
            old_versions = self._list_current_versions() | replaced_versions
            existed = all(map(old_versions.get, self._required_paths))
            if existed and not (exists and self._has_any_branch(old_versions)):
                return replaced_versions
        return None

    def find_repairs(self) -> _Versions:
        """Return the lost versions that the repository needs. Restoring them moves no branch."""
        prefix = f"{self._repository}/"
        lost_versions: _Versions = {}  # By path relative to the repository.
        for path, changes in self._changes.items():
            damage = [change for change in changes if self._is_damage(change) and change.old]
            if damage and changes[-1].author != "user":
                lost_versions[path.removeprefix(prefix)] = damage[0].old
        deleted_paths = {
            path for path in lost_versions if not self._history.get_current_version(prefix + path)
        }
        submodule_prefixes = tuple(
            path.removesuffix("HEAD")
            for path in deleted_paths
            if path.startswith("modules/") and path.endswith("/HEAD")
        )
        needed_paths = [path for path in deleted_paths if f"{path}/".startswith(submodule_prefixes)]
        if "index" in lost_versions and self._is_git_failing("ls-files"):
            needed_paths.append("index")
        object_paths = [path for path in lost_versions if path.startswith("objects/")]
        if object_paths and self._is_git_failing("fsck", "--connectivity-only", "--no-dangling"):
            needed_paths += object_paths
        return {prefix + path: lost_versions[path] for path in needed_paths}

    def has_changed_references(self) -> bool:
        """Return whether the agent may have changed the references or the configuration."""
        return any(
            change.author in (*POSSIBLE_AGENT_AUTHORS, "undo")
            and _REFERENCE_PATH_PATTERN.search(path)
            for path, changes in self._changes.items()
            for change in changes
        )

    def _is_damage(self, change: FileChange) -> bool:
        """Return whether the agent may have made `change`, and the policy permits reverting it."""
        return change.author in POSSIBLE_AGENT_AUTHORS and self._policy.may_revert(change)

    def _is_destructive(self, change: FileChange) -> bool:
        """Return whether `change` is damage that deletes a required entry or an object."""
        if not self._is_damage(change) or change.new is not None:
            return False
        is_object = change.path.startswith(f"{self._repository}/objects/")
        return is_object or change.path in self._required_paths

    def _list_versions_replaced_since(self, position: int) -> _Versions:
        """Return the version just before `position` of each path that changed at it or later."""
        versions: _Versions = {}
        for path, changes in self._changes.items():
            for change in changes:
                if change.position >= position:
                    versions[path] = change.old
                    break
        return versions

    def _list_current_versions(self) -> _Versions:
        prefix = f"{self._repository}/"
        latest_changes = self._history.latest_changes.items()
        return {path: change.new for path, change in latest_changes if path.startswith(prefix)}

    def _is_git_failing(self, *arguments: str) -> bool:
        """Return whether git exits with an error. If it cannot be started, return False."""
        try:
            result = run_git(self._git_directory_option, "-c", "core.fsmonitor=false", *arguments)
        except UserError:
            _logger.debug("Cannot check the repository %s", self._repository, exc_info=True)
            return False
        return result.returncode != 0

    def _has_any_branch(self, old_versions: _Versions) -> bool:
        """Return whether the repository still has a commit that `old_versions` references.

        That is false after `rm -rf .git; git init`, and true after `git gc` or if git cannot tell.
        """
        try:
            object_ids = self._list_referenced_ids(old_versions)
            if not object_ids:
                return True
            result = run_git(
                self._git_directory_option, "cat-file", "--batch-check", stdin=object_ids
            )
        except UserError, OSError:
            _logger.debug("Cannot check the branches of %s", self._repository, exc_info=True)
            return True
        return result.returncode != 0 or b" commit " in result.stdout

    def _list_referenced_ids(self, versions: _Versions) -> bytes:
        """Return the object ids that the references in `versions` point to, one on each line.

        The references are written to a temporary repository, since only git reads every format.
        """
        with tempfile.TemporaryDirectory(prefix="wad-") as directory:
            for name in ("objects", "refs"):
                Path(directory, name).mkdir()
            for path, version in versions.items():
                suffix = path.removeprefix(self._repository)
                if version and stat.S_ISREG(version.mode) and _REFERENCE_PATH_PATTERN.match(suffix):
                    file = Path(directory + suffix)
                    file.parent.mkdir(parents=True, exist_ok=True)
                    file.write_bytes(b"".join(self._chunk_store.read_chunks(version.chunks or ())))
            result = run_git(f"--git-dir={directory}", "for-each-ref", "--format=%(objectname)")
            return result.stdout
