"""Copies that the recorder makes of the user's files when there is no kernel to save them."""

import json
import os
import shutil
import stat
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from wad_magic.util.private_files import open_private, write_atomically

_DIRECTORY_NAME = "rescued"
_MAX_FILE_BYTES = 100_000_000  # All of the agent's writes wait for the copy.


class RescuedFile(NamedTuple):
    """`copy` has what the real path `path` held just before the agent overwrote it."""

    copy: Path
    path: str
    mode: int

    def delete_copy(self) -> None:
        self.copy.with_suffix(".json").unlink()
        self.copy.unlink()


def rescue_file(state_directory: Path, path: str) -> None:
    """Durably copy `path` into `state_directory`, if it is a regular file within the limit."""
    stat_result = os.lstat(path)
    if not stat.S_ISREG(stat_result.st_mode) or stat_result.st_size > _MAX_FILE_BYTES:
        return
    copy = state_directory / _DIRECTORY_NAME / str(time.time_ns())
    copy.parent.mkdir(mode=0o700, exist_ok=True)
    with Path(path).open("rb") as source, open(copy, "wb", opener=open_private) as target:
        shutil.copyfileobj(source, target)
        target.flush()
        os.fsync(target.fileno())
    with write_atomically(copy.with_suffix(".json")) as file:
        file.write(json.dumps([path, stat_result.st_mode]).encode())
        file.flush()
        os.fsync(file.fileno())


def list_rescued_files(state_directory: Path) -> Iterator[RescuedFile]:
    """Yield the rescued files, oldest first."""
    with suppress(FileNotFoundError):  # The directory exists only once a file has been rescued.
        for path in sorted((state_directory / _DIRECTORY_NAME).iterdir()):
            if path.suffix == ".json":
                with suppress(ValueError):  # Skip a damaged metadata file.
                    yield RescuedFile(path.with_suffix(""), *json.loads(path.read_bytes()))
