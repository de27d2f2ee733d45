"""Predicting which paths a snapshot will not protect, without copying anything."""

import os
import stat
from collections.abc import Mapping
from pathlib import Path

from wad_magic.files.content_writer import sort_by_size
from wad_magic.files.scanner import SKIPPED_DIRECTORY_SIZE, StatSignature
from wad_magic.storage.eviction import Evictor
from wad_magic.storage.history import FileVersion, History


def predict_unsaved_paths(
    directory: Path,
    signatures: Mapping[str, StatSignature],
    history: History[FileVersion],
    evictor: Evictor,
    used_bytes: int,
) -> list[str]:
    """Return the keys of `signatures` that will get no copy in a store that has `used_bytes`."""
    unsaved_paths = []
    for path, (mode, size, _, _) in sort_by_size(signatures):
        if size == SKIPPED_DIRECTORY_SIZE:
            unsaved_paths.append(path)
        elif stat.S_ISREG(mode):
            capacity = evictor.get_capacity(size)
            version = history.get_current_version(path)
            if version and version.chunks is not None and capacity:
                continue  # It may share most chunks with its copy. Only a snapshot can tell.
            excess_bytes = used_bytes + size - capacity
            fits = excess_bytes <= 0 or excess_bytes <= evictor.get_evictable_bytes()
            if fits and os.access(f"{directory}/{path}", os.R_OK):
                used_bytes += size
            else:
                unsaved_paths.append(path)
    return sorted(unsaved_paths)


def list_external_symlinks(directory: Path, signatures: Mapping[str, StatSignature]) -> list[str]:
    """Return the symlinks among `signatures` whose targets are outside `directory`."""
    return sorted(
        path
        for path, (mode, _, _, _) in signatures.items()
        if stat.S_ISLNK(mode)
        and not Path(os.path.realpath(f"{directory}/{path}")).is_relative_to(directory)
    )
