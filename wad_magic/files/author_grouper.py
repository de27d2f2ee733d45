"""Dividing the new versions of a snapshot into one change set for each author."""

import json
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from wad_magic.journal.events import Author
from wad_magic.storage.history import FileVersion, History, is_directory
from wad_magic.util.loggers import get_logger
from wad_magic.util.private_files import write_atomically

_logger = get_logger(__name__)

ResolveAuthors = Callable[[Collection[str]], Mapping[str, Author]]
ChangeSets = defaultdict[Author, dict[str, FileVersion | None]]


class AuthorGrouper:
    """Groups versions by author, allowing for an interrupted undo and for a corrupt history.

    While an undo is in progress, `undo_file` holds the versions that it is restoring.
    """

    def __init__(self, history: History[FileVersion], undo_file: Path) -> None:
        self._history = history
        self._undo_file = undo_file

    def group_versions(
        self, versions: Mapping[str, FileVersion | None], resolve_authors: ResolveAuthors
    ) -> ChangeSets:
        """Return `versions` grouped by the authors that `resolve_authors` gives their paths."""
        change_sets: ChangeSets = defaultdict(dict)
        authors = resolve_authors(versions) if versions else {}
        undo_targets = self._read_pending_undo()
        is_history_complete = self._history.is_complete_at(self._history.end_position)
        for path, version in versions.items():
            author = authors[path]
            if path in undo_targets and _may_result_from_undo(version, undo_targets[path]):
                author = "undo"
            elif author == "user" and not is_history_complete:
                author = "unknown"  # The change may belong to the corrupt change set.
            change_sets[author][path] = version
        return change_sets

    @contextmanager
    def record_pending_undo(self, versions: Mapping[str, FileVersion | None]) -> Iterator[None]:
        """Record, for the duration of the block, that an undo is restoring `versions`.

        If the kernel dies in the block, the next one attributes the changes to the undo and not
        to the user.
        """
        with write_atomically(self._undo_file) as file:
            file.write(json.dumps(versions).encode())
        try:
            yield
        finally:
            self.clear_pending_undo()

    def clear_pending_undo(self) -> None:
        """Delete the record of an undo in progress, if there is one."""
        self._undo_file.unlink(missing_ok=True)

    def _read_pending_undo(self) -> dict[str, FileVersion | None]:
        try:
            encoded_versions = json.loads(self._undo_file.read_bytes())
            return {
                path: FileVersion.from_fields(fields) if fields else None
                for path, fields in encoded_versions.items()
            }
        except FileNotFoundError:
            return {}
        except ValueError:
            _logger.debug("Cannot read %s", self._undo_file, exc_info=True)
            return {}


def _may_result_from_undo(version: FileVersion | None, target: FileVersion | None) -> bool:
    """Return whether an interrupted restore of `target` may have left `version`."""
    if version is None or is_directory(version):
        return True
    return version.chunks == (target.chunks if target else None)
