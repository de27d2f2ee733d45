"""Replacing entries of the working directory with stored versions, in reversible steps."""

import errno
import os
import shutil
import stat
from collections.abc import Collection, Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path

import psutil

from wad_magic.files.scanner import STAGING_DIRECTORY_NAME, is_disposable
from wad_magic.files.snapshotter import FileSnapshotter
from wad_magic.files.verification import read_entry_signature
from wad_magic.storage.history import FileVersion, is_directory, list_parents
from wad_magic.util.file_signature import Signature
from wad_magic.util.private_files import open_private


class PathChangedError(Exception):
    """`path` has changed since it was verified."""

    def __init__(self, path: str) -> None:
        self.path = path


class FileSwapper:
    """Swaps the entries at `paths` with staged versions by renaming them.

    A rename cannot cross file systems, so each file system has its own staging directory.
    """

    def __init__(self, snapshotter: FileSnapshotter, paths: Collection[str]) -> None:
        self._directory = snapshotter.working_directory
        self._history = snapshotter.history
        self._chunk_store = snapshotter.chunk_store
        self._paths = paths
        system_mounts = {mount.mountpoint for mount in psutil.disk_partitions(all=True)}
        self._mount_points = {
            path
            for path in collect_parents(paths)
            if f"{self._directory}/{path}" in system_mounts
            or os.path.ismount(self._directory / path)
        }
        self._staged_paths: dict[str, Path] = {}
        self._backup_count = 0

    def create_staging_directories(self, cleanup: ExitStack) -> None:
        """Create empty staging directories, and register their removal with `cleanup`."""
        directories = {self._directory / STAGING_DIRECTORY_NAME}
        directories.update(map(self._get_staging_directory, self._paths))
        for directory in directories:
            # A crash may have left one behind. The store has a copy of everything in it.
            shutil.rmtree(directory, ignore_errors=True)
            directory.mkdir(mode=0o700)
            cleanup.callback(shutil.rmtree, directory, ignore_errors=True)

    def stage_versions(self, versions: Mapping[str, FileVersion | None]) -> None:
        """Write the files and symlinks among `versions` to the staging directories."""
        for index, (path, version) in enumerate(versions.items()):
            if version and not is_directory(version) and self._is_replaced(path, version):
                staged_path = self._get_staging_directory(path) / f"new-{index}"
                self._staged_paths[path] = staged_path
                chunks = self._chunk_store.read_chunks(version.chunks or ())
                if stat.S_ISLNK(version.mode):
                    staged_path.symlink_to(os.fsdecode(b"".join(chunks)))
                else:
                    with open(staged_path, "wb", opener=open_private) as file:
                        file.writelines(chunks)

    def swap_versions(
        self,
        versions: Mapping[str, FileVersion | None],
        signatures: Mapping[str, Signature],
        in_place_paths: Collection[str],
        rollback: ExitStack,
    ) -> None:
        """Install `versions`, and register the inverse of each step with `rollback`.

        `in_place_paths` are overwritten and not renamed. Raise `PathChangedError` if a path no
        longer matches its entry in `signatures`.
        """
        replaced_paths = sorted(
            path
            for path, version in versions.items()
            if self._is_replaced(path, version) and path not in in_place_paths
        )
        directories = self._find_affected_directories(replaced_paths)
        for path, directory in directories.items():  # A read-only one is writable until the end.
            self._set_mode(path, directory.mode | stat.S_IRWXU, rollback)
        for path in reversed(replaced_paths):
            if path in directories:
                self._remove_directory(path, rollback)
            elif signatures[path]:
                backup_path = self._move_to_staging(path, rollback)
                if read_entry_signature(backup_path.parent, backup_path.name) != signatures[path]:
                    raise PathChangedError(path)
        for path in replaced_paths:
            if version := versions[path]:
                self._create_entry(path, version, rollback)
        for path in in_place_paths:
            rollback.callback(self._write_in_place, path, self._history.get_current_version(path))
            self._write_in_place(path, versions[path])
        for path, version in sorted({**directories, **versions}.items(), reverse=True):
            if version and not stat.S_ISLNK(version.mode):
                self._set_mode(path, version.mode, rollback)

    def _is_replaced(self, path: str, version: FileVersion | None) -> bool:
        """Return False if at most the mode of `path` changes, as always between directories."""
        current = self._history.get_current_version(path)
        if not (current and version) or stat.S_IFMT(current.mode) != stat.S_IFMT(version.mode):
            return True
        is_mode_change = current.chunks == version.chunks and current.mode != version.mode
        return not (is_directory(version) or is_mode_change)

    def _find_affected_directories(self, paths: Collection[str]) -> dict[str, FileVersion]:
        """Return the existing directories among `paths` and their parents, parents first."""
        directories = {}
        for path in sorted({*paths, *collect_parents(paths)}):
            version = self._history.get_current_version(path)
            if version and is_directory(version):
                directories[path] = version
        return directories

    def _get_staging_directory(self, path: str) -> Path:
        mount_points = (parent for parent in list_parents(path) if parent in self._mount_points)
        return self._directory / next(mount_points, "") / STAGING_DIRECTORY_NAME

    def _write_in_place(self, path: str, version: FileVersion | None) -> None:
        assert version
        with (self._directory / path).open("r+b") as file:
            file.writelines(self._chunk_store.read_chunks(version.chunks or ()))

    def _move_to_staging(self, path: str, rollback: ExitStack) -> Path:
        """Move `path` into its staging directory, and return its new location."""
        self._backup_count += 1
        backup_path = self._get_staging_directory(path) / f"old-{self._backup_count}"
        try:
            (self._directory / path).rename(backup_path)
        except FileNotFoundError:
            raise PathChangedError(path) from None
        rollback.callback(_restore_backup, backup_path, self._directory / path)
        return backup_path

    def _remove_directory(self, path: str, rollback: ExitStack) -> None:
        """Remove the directory `path`, provided that it contains only disposable caches."""
        directory = self._directory / path
        for cache in filter(is_disposable, directory.iterdir()):
            self._move_to_staging(f"{path}/{cache.name}", rollback)
        mode = stat.S_IMODE(directory.lstat().st_mode)
        try:
            directory.rmdir()
        except OSError as error:
            if error.errno == errno.ENOTEMPTY:
                raise PathChangedError(path) from None
            raise
        rollback.callback(directory.chmod, mode)
        rollback.callback(directory.mkdir, exist_ok=True)

    def _create_entry(self, path: str, version: FileVersion, rollback: ExitStack) -> None:
        target = self._directory / path
        if os.path.lexists(target):
            raise PathChangedError(path)
        if is_directory(version):
            target.mkdir(mode=0o700)
            rollback.callback(target.rmdir)
        else:
            self._staged_paths[path].rename(target)
            rollback.callback(target.rename, self._staged_paths[path])

    def _set_mode(self, path: str, mode: int, rollback: ExitStack) -> None:
        target = self._directory / path
        old_permissions = stat.S_IMODE(target.lstat().st_mode)
        if old_permissions != stat.S_IMODE(mode):
            target.chmod(stat.S_IMODE(mode))
            rollback.callback(target.chmod, old_permissions)


def collect_parents(paths: Iterable[str]) -> set[str]:
    """Return every parent of the relative `paths`, except the working directory."""
    return {parent for path in paths for parent in list_parents(path)}


def _restore_backup(backup_path: Path, target: Path) -> None:
    """Move `backup_path` to `target`, unless a new file was saved there in the meantime.

    In that case the backup is discarded, since the store has a copy of it.
    """
    if not os.path.lexists(target):
        backup_path.rename(target)
