"""Following the identity of the working directory when it is moved, deleted or replaced."""

import os
from pathlib import Path


class DirectoryHandle:
    """An open descriptor of the directory that was at `path` at the last `reopen_directory`."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._descriptor: int | None = None

    @property
    def is_open(self) -> bool:
        return self._descriptor is not None

    def is_at_path(self) -> bool:
        """Return whether the open directory is still the one at `path`."""
        if self._descriptor is None:
            return False
        try:
            return os.path.samestat(os.fstat(self._descriptor), self._path.stat())
        except OSError:
            return False

    def describe_move(self) -> str | None:
        """Describe the move of a directory that is no longer at `path`.

        Return None if it was deleted, or was never opened.
        """
        if self._descriptor is None or os.fstat(self._descriptor).st_nlink == 0:
            return None
        try:
            destination = Path(f"/proc/self/fd/{self._descriptor}").readlink()
        except OSError:  # Only Linux has /proc.
            return f"{self._path} was renamed or moved"
        return f"{self._path} was moved to {destination}"

    def reopen_directory(self) -> None:
        """Open the directory that is at `path` now."""
        self.close()
        self._descriptor = os.open(self._path, os.O_RDONLY)

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
        self._descriptor = None
