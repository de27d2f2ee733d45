"""Listing the working directory: which paths are included, and the signature of each."""

import os
import stat
import time
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from wad_magic.errors import UserError

MAX_FILE_COUNT = 100_000
STAGING_DIRECTORY_NAME = ".wad-undo"

_DISPOSABLE_NAMES = frozenset(
    ("__pycache__", ".mypy_cache", ".pytest_cache", ".ruff_cache", ".DS_Store")
)
_IGNORED_NAMES = _DISPOSABLE_NAMES | {".ipynb_checkpoints", STAGING_DIRECTORY_NAME}
_JUPYTER_TEMPORARY_PREFIX = ".~"
# These directories are recorded, but their contents are not.
_EXCLUDED_DIRECTORY_NAMES = frozenset(
    (".cache", "node_modules", ".tox", ".nox", ".pixi", ".hg", ".svn")
)
# A directory that contains one of these is an environment or a cache.
_EXCLUSION_MARKER_NAMES = frozenset(("pyvenv.cfg", "conda-meta", "CACHEDIR.TAG"))

StatSignature = tuple[int, int, int, int]
"""Mode, size, change time and inode. No program can reset the change time."""

Signatures = Mapping[str, StatSignature | None]
"""Signatures by path relative to the working directory."""

# A negative size marks a directory whose contents are not listed. The values are stored.
EXCLUDED_DIRECTORY_SIZE = -1  # An environment or a cache.
SKIPPED_DIRECTORY_SIZE = -2  # It is unreadable, or exceeds the file limit or the timeout.


class _ScanLimitError(Exception):
    """A directory cannot be listed within the file limit or the timeout."""


class Scanner:
    """Reads the signatures of the paths in a working directory.

    A directory that exceeds a limit is skipped. Later scans retry it only if an earlier scan has
    listed it.
    """

    def __init__(
        self,
        directory: Path,
        state_home: Path,
        watch_prefix: Callable[[str], None],
        max_file_count: int,
    ) -> None:
        """Prepare to scan `directory`, except for `state_home` if that is inside it.

        Before a directory is listed, `watch_prefix` is called with its relative path and a slash,
        or with "" for `directory` itself.
        """
        self.is_home = directory == Path.home().resolve()
        self._directory = directory
        self._watch_prefix = watch_prefix
        self._max_file_count = max_file_count
        self._relative_state_home = os.path.relpath(state_home, directory)
        self._previously_listed: set[str] = set()
        self._permanently_skipped: set[str] = set()
        self._previously_over_file_limit: set[str] = set()

    def scan_paths(self, paths: Iterable[str]) -> dict[str, StatSignature | None]:
        """Return the signatures of `paths`, which are not directories. A missing one has None."""
        signatures: dict[str, StatSignature | None] = {}
        for path in paths:
            parent, separator, name = path.rpartition("/")
            if self._filter_names(parent + separator, [name]):
                signatures[path] = read_signature(f"{self._directory}/{path}")
        return signatures

    def scan_tree(
        self, known_signatures: Signatures, timeout_seconds: float
    ) -> dict[str, StatSignature]:
        """Return the signature of every included path.

        The directories in `known_signatures` are listed first, so that they remain protected if
        a limit is reached. Raise `UserError` if the working directory itself cannot be listed.
        """
        signatures: dict[str, StatSignature] = {}
        deadline = time.monotonic() + timeout_seconds
        known_queue = deque([""])
        new_queue = deque[str]()
        while known_queue or new_queue:
            path = (known_queue or new_queue).popleft()
            try:
                if path in self._permanently_skipped or time.monotonic() > deadline:
                    raise _ScanLimitError
                is_new = self._is_new(path, known_signatures)
                subdirectories = self._list_directory(path, signatures, is_new)
            except (OSError, _ScanLimitError) as error:
                self._skip_directory(path, signatures, error)
                continue
            for subdirectory in subdirectories:
                queue = known_queue if subdirectory in known_signatures else new_queue
                queue.append(subdirectory)
            self._previously_listed.add(path)
        return signatures

    def has_directory_over_file_limit(self, known_signatures: Signatures) -> bool:
        """Return whether a directory is skipped only for as long as there are too many files."""
        for path in self._previously_over_file_limit & self._previously_listed:
            signature = known_signatures.get(path)
            if signature and signature[1] == SKIPPED_DIRECTORY_SIZE:
                return True
        return False

    def _is_new(self, path: str, known_signatures: Signatures) -> bool:
        """Return whether the contents of the directory `path` are not being tracked yet."""
        signature = known_signatures.get(path)
        if signature is None:
            return True
        _, size, _, _ = signature
        if size == SKIPPED_DIRECTORY_SIZE:
            return path not in self._previously_listed
        return size == EXCLUDED_DIRECTORY_SIZE

    def _list_directory(
        self, path: str, signatures: dict[str, StatSignature], is_new: bool
    ) -> list[str]:
        """Add the entries of `path` to `signatures`, and return the directories among them."""
        prefix = f"{path}/" if path else ""
        subdirectories = []
        descriptor = os.open(f"{self._directory}/{path}", os.O_RDONLY | os.O_DIRECTORY)
        try:
            self._watch_prefix(prefix)
            names = os.listdir(descriptor)  # noqa: PTH208 (a descriptor is much faster)
            # Creating an environment in a tracked directory must not end its protection.
            has_marker = is_new and not _EXCLUSION_MARKER_NAMES.isdisjoint(names)
            if path and (has_marker or path.rpartition("/")[2] in _EXCLUDED_DIRECTORY_NAMES):
                _mark_unlisted(signatures, path, EXCLUDED_DIRECTORY_SIZE)
                return []
            if len(signatures) + len(names) > self._max_file_count:
                self._previously_over_file_limit.add(path)
                raise _ScanLimitError
            for name in sorted(self._filter_names(prefix, names)):
                if signature := read_signature(name, descriptor):
                    signatures[prefix + name] = signature
                    if stat.S_ISDIR(signature[0]):
                        subdirectories.append(prefix + name)
        finally:
            os.close(descriptor)
        return subdirectories

    def _skip_directory(
        self, path: str, signatures: dict[str, StatSignature], error: OSError | _ScanLimitError
    ) -> None:
        """Record that `path` could not be listed, or raise if it is the working directory."""
        if not path:
            limit_reason = f"it holds over {self._max_file_count:,} files"
            reason = error.strerror if isinstance(error, OSError) else limit_reason
            raise UserError(f"{self._directory} cannot be listed: {reason}.") from None
        _mark_unlisted(signatures, path, SKIPPED_DIRECTORY_SIZE)
        if isinstance(error, _ScanLimitError) and path not in self._previously_listed:
            self._permanently_skipped.add(path)

    def _filter_names(self, prefix: str, names: list[str]) -> list[str]:
        """Return those of `names`, in the directory `prefix`, that snapshots include."""
        if self.is_home and not prefix:  # On macOS, Library is hidden too.
            names = [name for name in names if name[0] != "." and name != "Library"]
        if self._relative_state_home.startswith(prefix):
            names = [name for name in names if prefix + name != self._relative_state_home]
        return [
            name
            for name in names
            if name not in _IGNORED_NAMES and not name.startswith(_JUPYTER_TEMPORARY_PREFIX)
        ]


def _mark_unlisted(signatures: dict[str, StatSignature], path: str, size: int) -> None:
    mode, _, _, _ = signatures[path]
    signatures[path] = (mode, size, 0, 0)


def is_excluded_path(path: Path, directory: Path) -> bool:
    """Return whether the absolute `path` is, or is in, an entry that snapshots exclude.

    `directory` is the working directory.
    """
    entries = [entry for entry in (path, *path.parents) if directory in entry.parents]
    if entries and directory == Path.home().resolve() and entries[-1].name.startswith("."):
        return True
    return any(
        entry.name in _IGNORED_NAMES | _EXCLUDED_DIRECTORY_NAMES
        or any((entry / marker).exists() for marker in _EXCLUSION_MARKER_NAMES)
        for entry in entries
    )


def is_disposable(path: Path) -> bool:
    """Return whether `path` is verifiably a cache that a tool rebuilds, and so needs no copy."""
    if path.name not in _DISPOSABLE_NAMES or path.is_symlink():
        return False
    if path.name == "__pycache__" and path.is_dir():
        return all(entry.suffix == ".pyc" and entry.is_file() for entry in path.iterdir())
    if path.name == ".DS_Store":
        return path.is_file()
    return (path / "CACHEDIR.TAG").is_file()


def read_signature(path: str | Path, dir_fd: int | None = None) -> StatSignature | None:
    """Return the signature of `path`, or None if it is missing. A directory's has only a mode."""
    try:
        status = os.lstat(path, dir_fd=dir_fd)
    except FileNotFoundError, NotADirectoryError:
        return None
    mode = status.st_mode
    if stat.S_ISDIR(mode):
        return (mode, 0, 0, 0)
    return (mode, status.st_size, status.st_ctime_ns, status.st_ino)


def list_writable_maps(directory: Path) -> set[str]:
    """Return the files in `directory` that this process has mapped as shared and writable.

    A write through such a map, as with `np.memmap`, may leave the file's signature unchanged.
    """
    try:
        maps = os.fsdecode(Path("/proc/self/maps").read_bytes())
    except FileNotFoundError:  # Only Linux has this file.
        return set()
    prefix = f" {directory}/"
    lines = maps.splitlines() if prefix in maps else []
    return {line.split(prefix, 1)[1] for line in lines if prefix in line and " rw-s " in line}
