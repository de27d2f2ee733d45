"""The ordered changes to files, or to variables, each with its author.

Position N is the state after the first N change sets. docs/journal.md describes the format.
"""

import json
import stat
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol

from wad_magic.errors import UserError
from wad_magic.journal.events import Author
from wad_magic.storage.durability import sync_files
from wad_magic.util.loggers import get_logger
from wad_magic.util.private_files import write_atomically

_logger = get_logger(__name__)

UndoRequester = Literal["user", "user_by_name", "agent", "keep_best", "protection", "recovery"]
"""Who requested an undo. "user_by_name" is the user's undo of named paths or variables."""


class FileVersion(NamedTuple):
    """A version of a file, symlink or directory."""

    mode: int
    size: int
    ctime: int
    inode: int
    chunks: tuple[str, ...] | None  # None if there is no copy of the content.

    @classmethod
    def from_fields(cls, fields: list[Any]) -> FileVersion:
        """Decode a version from its JSON array."""
        *signature, chunks = fields
        return cls._make((*signature, None if chunks is None else tuple(chunks)))

    @property
    def signature(self) -> tuple[int, int, int, int]:
        """The stat fields that the scan recorded."""
        return self[:4]


class StoredVersion(Protocol):
    """A version of a file or of a variable."""

    @property
    def size(self) -> int: ...

    @property
    def chunks(self) -> tuple[str, ...] | None: ...


class Change[V: StoredVersion](NamedTuple):
    """The change to one path or variable in a change set. A version of None means absent."""

    position: int
    author: Author
    path: str
    old: V | None
    new: V | None
    requester: UndoRequester = "user"  # Meaningful only if `author` is "undo".
    is_old_lost: bool = False  # The replaced version was in a corrupt change set; `old` is wrong.


FileChange = Change[FileVersion]


def is_same_content(first: FileVersion | None, second: FileVersion | None) -> bool:
    """Compare two versions by mode and content, or by signature if either has no copy."""
    if first is None or second is None:
        return first is second
    if first.chunks is None or second.chunks is None:
        return first.signature == second.signature
    return (first.mode, first.chunks) == (second.mode, second.chunks)


def is_directory(version: FileVersion | None) -> bool:
    return version is not None and stat.S_ISDIR(version.mode)


def lacks_copy(version: FileVersion | None) -> bool:
    """Return whether `version` exists but its content was not stored."""
    return version is not None and version.chunks is None


def list_parents(path: str) -> Iterator[str]:
    """Yield the parents of the relative `path`, nearest first, except the working directory."""
    while path := path.rpartition("/")[0]:
        yield path


def find_repository(path: str) -> str:
    """Return the outermost `.git` directory that contains the relative `path`, or ""."""
    work_tree, separator, _ = f"/{path}".partition("/.git/")
    return f"{work_tree}/.git".removeprefix("/") if separator else ""


class History[V: StoredVersion]:
    """A sequence of change sets. Each is stored in its own file, and all are held in memory."""

    def __init__(self, directory: Path, decode_version: Callable[[list[Any]], V]) -> None:
        """Load the change sets in `directory`. One that cannot be read is recorded as corrupt."""
        self.latest_changes: dict[
            str, Change[V]
        ] = {}  # The latest change of each path that exists.
        self.versions_without_copy: dict[str, V] = {}  # The current versions that have no copy.
        self._directory = directory
        self._change_sets: list[list[Change[V]]] = [[]]
        self._tokens = [""]
        self._lost_positions: set[int] = set()  # No undo can restore these.
        self._corrupt_positions: list[int] = []  # The lost ones whose file cannot be read.
        # For each change set, the corrupt positions that were known when it was written.
        self._known_corrupt_positions: list[list[int]] = [[]]
        self._synced_position = 0
        positions = [int(path.stem) for path in directory.glob("*.json") if path.stem.isdecimal()]
        for position in range(1, 1 + max(positions, default=0)):
            try:
                self._load_change_set(position, decode_version)
            except OSError, ValueError, AttributeError, TypeError, LookupError:
                _logger.debug("Cannot read %s", self._get_file_path(position), exc_info=True)
                self._corrupt_positions.append(position)
                self._add_change_set("", "unknown", None)

    @property
    def end_position(self) -> int:
        """The position of the latest change set."""
        return len(self._change_sets) - 1

    @property
    def revision(self) -> str:
        """The id of `end_position`. Its token distinguishes this history from a deleted one."""
        return f"{self.end_position}:{self._tokens[-1]}"

    @property
    def last_token(self) -> str:
        """The token of the latest readable change set."""
        return next(filter(None, reversed(self._tokens)), "")

    def is_complete_at(self, position: int) -> bool:
        """Return whether every change up to `position` is known.

        That is false after a corrupt change set, until a snapshot has detected its changes again.
        """
        known_positions = self._known_corrupt_positions[position]
        return all(
            corrupt_position > position or corrupt_position in known_positions
            for corrupt_position in self._corrupt_positions
        )

    def get_position(self, revision: str) -> int:
        """Return the position of `revision`, or raise `UserError` if it cannot be restored."""
        position_text, token = revision.split(":", 1)
        position = int(position_text)
        has_token = position <= self.end_position and self._tokens[position] == token
        if position in self._lost_positions or not has_token:
            raise UserError(
                f"That checkpoint is unavailable: change set {position} in {self._directory} "
                "is missing or corrupt."
            )
        return position

    def get_current_version(self, path: str) -> V | None:
        """Return the latest version of `path`, or None if it does not exist."""
        change = self.latest_changes.get(path)
        return change.new if change else None

    def append_change_set(
        self,
        author: Author,
        versions: Mapping[str, V | None] | None,
        token: str = "",
        requester: UndoRequester = "user",
    ) -> None:
        """Write a change set with the new `versions`. If that is None, record a lost change set."""
        token = token or uuid.uuid4().hex[:8]
        details: dict[str, Any] = {"requester": requester} if author == "undo" else {}
        details["bases"] = [self._get_base_position(path) for path in versions or ()]
        if self._corrupt_positions:
            details["known_damage"] = list(self._corrupt_positions)
        fields = [token, author, versions, details]
        with write_atomically(self._get_file_path(self.end_position + 1)) as file:
            file.write(json.dumps(fields, separators=(",", ":")).encode())
        self._add_change_set(token, author, versions, **details)

    def sync_change_sets(self) -> None:
        """Flush all change sets to disk."""
        positions = set(range(self._synced_position + 1, self.end_position + 1))
        positions -= self._lost_positions
        sync_files(self._directory, [self._get_file_path(position).name for position in positions])
        self._synced_position = self.end_position

    def group_changes_by_path(self, start: int, end: int) -> dict[str, list[Change[V]]]:
        """Return, by path, the changes that lead from position `start` to position `end`."""
        changes = defaultdict(list)
        for change in chain.from_iterable(self._change_sets[start + 1 : end + 1]):
            changes[change.path].append(change)
        return dict(changes)

    def _load_change_set(self, position: int, decode_version: Callable[[list[Any]], V]) -> None:
        content = self._get_file_path(position).read_bytes()
        token, author, encoded_versions, *optional_fields = json.loads(content)
        details = optional_fields[0] if optional_fields else {}
        versions = None
        if encoded_versions is not None:
            versions = {
                path: decode_version(fields) if fields else None
                for path, fields in encoded_versions.items()
            }
        self._add_change_set(token, author, versions, **details)

    def _add_change_set(
        self,
        token: str,
        author: Author,
        versions: Mapping[str, V | None] | None,
        requester: UndoRequester = "user",
        known_damage: list[int] | None = None,
        bases: list[int] | None = None,
    ) -> None:
        """Add a change set in memory. The last three parameters are named after stored keys."""
        position = self.end_position + 1
        known_positions = known_damage or []
        # The change sets that were still intact when this one was written.
        corrupted_since = [p for p in self._corrupt_positions if p not in known_positions]
        changes = []
        for index, (path, new) in enumerate((versions or {}).items()):
            if not corrupted_since:
                is_old_lost = False
            elif bases:
                is_old_lost = bases[index] in corrupted_since
            else:  # Format 2 does not store the bases.
                is_old_lost = self._get_base_position(path) < corrupted_since[-1]
            old = self.get_current_version(path)
            changes.append(Change(position, author, path, old, new, requester, is_old_lost))
        for change in changes:
            self._apply_change(change)
        self._change_sets.append(changes)
        self._tokens.append(token)
        self._known_corrupt_positions.append(known_positions)
        if versions is None:
            self._lost_positions.add(position)

    def _get_base_position(self, path: str) -> int:
        """Return the position of the change set with the current version of `path`, or 0."""
        change = self.latest_changes.get(path)
        return change.position if change else 0

    def _apply_change(self, change: Change[V]) -> None:
        self.versions_without_copy.pop(change.path, None)
        if change.new and change.new.chunks is None:
            self.versions_without_copy[change.path] = change.new
        if change.new:
            self.latest_changes[change.path] = change
        else:
            self.latest_changes.pop(change.path, None)

    def _get_file_path(self, position: int) -> Path:
        return self._directory / f"{position}.json"
