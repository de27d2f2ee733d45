"""Recognizing the files of a SQLite database, which are consistent only together."""

import stat
from collections.abc import Mapping

from wad_magic.errors import UserError
from wad_magic.files.snapshotter import FileSnapshotter
from wad_magic.storage.chunk_store import ChunkStore
from wad_magic.storage.history import FileChange, FileVersion
from wad_magic.util.loggers import get_logger

_logger = get_logger(__name__)

WAL_INDEX_SUFFIX = "-shm"
_AUXILIARY_SUFFIXES = ("-wal", WAL_INDEX_SUFFIX, "-journal")
_SQLITE_HEADER = b"SQLite format 3\0"


def find_databases(
    snapshotter: FileSnapshotter, changes: Mapping[str, list[FileChange]]
) -> dict[str, list[str]]:
    """Map each file of a changed database that has a log or journal to all of its files.

    The main file must have the SQLite header, since a name such as `paper-journal` proves nothing.
    """
    history = snapshotter.history

    def list_versions(path: str) -> list[FileVersion]:
        old_versions = [change.old for change in changes.get(path, [])]
        return list(filter(None, [history.get_current_version(path), *old_versions]))

    databases: dict[str, list[str]] = {}
    for path in changes:
        main_path = path.rpartition("-")[0] if path.endswith(_AUXILIARY_SUFFIXES) else path
        auxiliary_paths = [main_path + suffix for suffix in _AUXILIARY_SUFFIXES]
        has_auxiliary_file = any(
            p in changes or p in history.latest_changes for p in auxiliary_paths
        )
        if main_path in databases or not has_auxiliary_file:
            continue
        members = [
            member
            for member in (main_path, *auxiliary_paths)
            if all(stat.S_ISREG(version.mode) for version in list_versions(member))
        ]
        if main_path in members and any(
            _may_be_database(snapshotter.chunk_store, version)
            for version in list_versions(main_path)
        ):
            databases |= dict.fromkeys(members, members)
    return databases


def _may_be_database(store: ChunkStore, version: FileVersion) -> bool:
    """Return whether `version` starts with the SQLite header.

    Without a readable copy, return True, because keeping the files together is the safe choice.
    """
    if version.chunks is None:
        return True
    try:
        first_chunk = b"".join(store.read_chunks(version.chunks[:1]))
    except OSError, UserError:
        _logger.debug("Cannot read the header of a possible database", exc_info=True)
        return True
    return first_chunk.startswith(_SQLITE_HEADER)
