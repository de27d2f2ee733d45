"""Writing the files of one revision into a separate directory."""

import os
import shutil
import stat
from collections.abc import Iterable
from pathlib import Path

from wad_magic.storage.chunk_store import ChunkStore
from wad_magic.storage.history import FileVersion, History


def export_files(
    history: History[FileVersion], store: ChunkStore, revision: str, output_directory: Path
) -> list[str]:
    """Replace the contents of `output_directory` with the files of `revision`.

    Return the paths that were omitted because they have no copy.
    """
    _clear_directory(output_directory)
    changes_by_path = history.group_changes_by_path(0, history.get_position(revision))
    missing_paths = []
    for path, changes in sorted(changes_by_path.items()):
        version = changes[-1].new
        if version is None:
            continue
        if version.chunks is None or not store.has_chunks(version.chunks):
            missing_paths.append(path)
        else:
            _create_entry(output_directory / path, version.mode, store.read_chunks(version.chunks))
    return missing_paths


def _clear_directory(directory: Path) -> None:
    for path in directory.iterdir():
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink()


def _create_entry(path: Path, mode: int, chunks: Iterable[bytes]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    if stat.S_ISDIR(mode):
        path.mkdir(exist_ok=True)
    elif stat.S_ISLNK(mode):
        path.symlink_to(os.fsdecode(b"".join(chunks)))
    else:
        with path.open("wb") as file:
            file.writelines(chunks)
        path.chmod(stat.S_IMODE(mode))
