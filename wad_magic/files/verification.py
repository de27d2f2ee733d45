"""The check before every destructive step: nothing is removed or overwritten without a copy.

It trusts neither the plan nor the history, and reads the files and the store themselves.
"""

import os
import stat
from collections.abc import Collection
from pathlib import Path

from wad_magic.files.scanner import read_signature
from wad_magic.files.snapshotter import FileSnapshotter
from wad_magic.storage.history import list_parents
from wad_magic.util.file_signature import Signature, get_signature


def verify_copies(snapshotter: FileSnapshotter, paths: Collection[str]) -> dict[str, Signature]:
    """Return the signature of each of `paths` that matches the history and has an intact copy.

    A corrupt copy is repaired from the file, and the copies are flushed to disk. A directory needs
    no copy, since it is removed only when it is empty.
    """
    directory = snapshotter.working_directory
    signatures: dict[str, Signature] = {}
    expected_chunks: dict[str, tuple[str, ...]] = {}
    for path in paths:
        signature = read_entry_signature(directory, path)
        version = snapshotter.history.get_current_version(path)
        if version is None:
            if not signature or not _has_exact_name(directory, path):
                signatures[path] = ()
        elif signature and version.chunks is not None and _is_same_type(signature[0], version.mode):
            signatures[path] = signature
            if not stat.S_ISDIR(version.mode):
                expected_chunks[path] = version.chunks
    chunk_names = {name for chunks in expected_chunks.values() for name in chunks}
    snapshotter.chunk_store.invalidate_corrupt_chunks(chunk_names)
    actual_chunks = snapshotter.store_paths({path: signatures[path][0] for path in expected_chunks})
    verified_names: list[str] = []
    for path, chunks in expected_chunks.items():
        if actual_chunks[path] == chunks:
            verified_names += chunks
        else:
            del signatures[path]
    snapshotter.sync_versions(verified_names)
    return signatures


def read_entry_signature(directory: Path, path: str) -> Signature:
    """Return the signature of `path` in `directory`. A path beneath a symlink counts as missing."""
    for parent in list_parents(path):
        parent_signature = read_signature(f"{directory}/{parent}")
        if not (parent_signature and stat.S_ISDIR(parent_signature[0])):
            return ()
    try:
        status = os.lstat(directory / path)
    except FileNotFoundError:
        return ()
    if stat.S_ISDIR(status.st_mode):
        return (stat.S_IFDIR,)  # A restore may change a directory's mode, or create it again.
    return get_signature(status)


def _is_same_type(first_mode: int, second_mode: int) -> bool:
    return stat.S_IFMT(first_mode) == stat.S_IFMT(second_mode)


def _has_exact_name(directory: Path, path: str) -> bool:
    """Return False if a case-insensitive file system has `path` under a different spelling."""
    entries = (directory / entry for entry in (path, *list_parents(path)))
    return all(entry.name in os.listdir(entry.parent) for entry in entries)  # noqa: PTH208
