"""Where the agent may write."""

import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from wad_magic.sandbox.default_paths import list_default_paths


@dataclass(frozen=True)
class WritePolicy:
    """Permits writes beneath the real paths `writable_paths`, but never beneath `state_home`."""

    working_directory: str
    allowed_paths: tuple[str, ...]  # From --allow-write.
    writable_paths: tuple[str, ...]
    state_home: str

    @classmethod
    def from_directory(
        cls, working_directory: str, allowed_paths: tuple[str, ...], state_home: Path
    ) -> WritePolicy:
        """Return a policy that permits `working_directory`, `allowed_paths` and the defaults."""
        paths = (working_directory, *allowed_paths, *list_default_paths(Path(working_directory)))
        real_paths = dict.fromkeys(os.path.realpath(str(path)) for path in paths)
        return cls(working_directory, allowed_paths, tuple(real_paths), str(state_home))

    @property
    def needs_read_only_mount(self) -> bool:
        """Whether `state_home` is in a writable directory, from which Landlock cannot exempt it."""
        return _is_beneath(self.state_home, self.writable_paths)

    @property
    def advice(self) -> str:
        """The description of this policy that the agent gets."""
        locations = [f"the working directory {self.working_directory}", *self.allowed_paths]
        return (
            f"You may write only in {', '.join(locations)}, temporary directories, caches and the "
            "kernel's environment. Only the user can open more."
        )

    def exclude_state_home(self, extra_paths: list[str]) -> WritePolicy:
        """Return a policy that also permits `extra_paths`, and needs no read-only mount.

        Each writable ancestor of `state_home` is replaced by its other entries, so nothing new
        can be created directly in it.
        """
        paths = [*self.writable_paths, *map(os.path.realpath, extra_paths)]
        for parent in reversed(Path(self.state_home).parents):
            if str(parent) in paths:
                with suppress(OSError):  # The entries of an unlistable directory stay read-only.
                    paths += (str(entry) for entry in parent.iterdir() if not entry.is_symlink())
        disjoint_paths = (path for path in paths if not self._overlaps_state_home(path))
        return replace(self, writable_paths=tuple(dict.fromkeys(disjoint_paths)))

    def permits_write(self, real_path: str) -> bool:
        is_writable = _is_beneath(real_path, self.writable_paths)
        return is_writable and not _is_beneath(real_path, [self.state_home])

    def _overlaps_state_home(self, path: str) -> bool:
        return _is_beneath(self.state_home, [path]) or _is_beneath(path, [self.state_home])


def _is_beneath(path: str, directories: Iterable[str]) -> bool:
    """Return whether `path` is one of `directories` or a descendant of one."""
    return any(f"{path}/".startswith(f"{directory.rstrip('/')}/") for directory in directories)
