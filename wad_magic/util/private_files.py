"""Writing files that only their owner can read."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


def open_private(path: str | Path, flags: int) -> int:
    """Open `path` like `os.open`, creating it with mode 0600. This is an `opener` for `open`."""
    return os.open(path, flags, 0o600)


@contextmanager
def write_atomically(path: Path) -> Iterator[BinaryIO]:
    """Yield a private temporary file, which replaces `path` if the block raises no exception."""
    temporary_path = path.with_name(f"{path.name}.{os.getpid()}.draft")
    try:
        with open(temporary_path, "wb", opener=open_private) as file:
            yield file
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)
