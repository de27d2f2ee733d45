"""Reading the user's files through a helper process.

Closing any descriptor of a file releases all of that process's `fcntl` locks on it. SQLite and
DuckDB depend on those locks, so the kernel's own process never opens a file in order to save it.
"""

import json
import subprocess
import threading
from collections.abc import Sequence
from itertools import batched
from pathlib import Path
from typing import Any

from wad_magic.files import copier_process
from wad_magic.files.copier_process import CopyResult
from wad_magic.processes.helper import start_helper_process
from wad_magic.storage.chunk_store import ChunkStore

_MAX_BATCH_PATH_COUNT = 1000


class Copier:
    """A thread-safe client of the copier process, which it starts at the first request."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._lock = threading.Lock()

    def start_process(self) -> subprocess.Popen[bytes]:
        """Return the process, starting it if necessary. An early call hides its startup time."""
        with self._lock:
            if self._process is None or self._process.poll() is not None:
                self._process = start_helper_process(copier_process.__name__)
            return self._process

    def store_files(self, store: ChunkStore, paths: Sequence[str]) -> list[CopyResult]:
        """Copy the files at the absolute `paths` into `store`, and return a result for each."""
        results = []
        for batch in batched(paths, _MAX_BATCH_PATH_COUNT, strict=False):
            copies, added_bytes = self._send_request("store", str(store.directory), batch)
            store.add_used_bytes(added_bytes)
            results += [tuple(copy) if isinstance(copy, list) else copy for copy in copies]
        return results

    def measure_file(self, store: ChunkStore, path: str) -> tuple[set[str], int]:
        """Return the chunk names of `path`, and the bytes that storing it would add to `store`."""
        names, added_bytes = self._send_request("measure", str(store.directory), path)
        return set(names), added_bytes

    def is_locked_by_kernel(self, path: Path) -> bool:
        """Return whether this process has an `fcntl` lock on `path`."""
        return bool(self._send_request("is_locked", str(path)))

    def close(self) -> None:
        """Kill the copier process and wait for it to exit."""
        if self._process:
            self._process.kill()
            self._process.communicate()

    def _send_request(self, operation: str, *arguments: object) -> Any:
        process = self.start_process()
        assert process.stdin
        assert process.stdout
        with self._lock:
            process.stdin.write(json.dumps([operation, *arguments]).encode() + b"\n")
            process.stdin.flush()
            line = process.stdout.readline()
        if not line.endswith(b"\n"):
            raise OSError(f"The file copier process exited with code {process.wait()}.")
        result, error_arguments = json.loads(line)
        if error_arguments:
            raise OSError(*error_arguments)
        return result
