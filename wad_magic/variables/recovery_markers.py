"""The files that tell a new kernel what it can recover, and what crashed its predecessor."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from wad_magic.util.private_files import open_private, write_atomically


class RecoveryMarkers:
    """The files `left` (the recovery point) and `loading` (the groups being loaded)."""

    def __init__(self, directory: Path) -> None:
        self._recovery_point_path = directory / "left"
        self._loading_path = directory / "loading"

    def read_recovery_point(self) -> tuple[int, float] | None:
        """Return the history position and the time of an earlier kernel's last snapshot."""
        try:
            position, timestamp = json.loads(self._recovery_point_path.read_bytes())
        except FileNotFoundError, ValueError:
            return None
        return position, timestamp

    def write_recovery_point(self, position: int, timestamp: float) -> None:
        with write_atomically(self._recovery_point_path) as file:
            file.write(json.dumps([position, timestamp]).encode())

    def delete_recovery_point(self) -> None:
        self._recovery_point_path.unlink(missing_ok=True)

    def read_crashing_groups(self) -> list[str]:
        """Return the manifest chunk of each group that a kernel was loading when it died."""
        return self._loading_path.read_text().split() if self._loading_path.exists() else []

    @contextmanager
    def mark_loading(self, manifest_chunk: str) -> Iterator[None]:
        """List `manifest_chunk` during the block, so that it stays listed if the kernel dies."""
        with open(self._loading_path, "a", opener=open_private) as file:
            initial_size = file.tell()
            print(manifest_chunk, file=file, flush=True)
            try:
                yield
            finally:
                file.truncate(initial_size)
