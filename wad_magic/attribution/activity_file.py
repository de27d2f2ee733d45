"""What the next kernel, and the runs of other notebooks, need to know of this notebook's run."""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

import psutil

from wad_magic.util.private_files import open_private

_FILE_NAME = "activity"
_CLOCK_TOLERANCE_SECONDS = 2


class AgentWriteState(IntEnum):
    """What the agent may have done to the files since the last snapshot."""

    NONE = 0
    RECORDED = 1  # It ran code, and the recorder has a claim for whatever that wrote.
    UNRECORDED = 2  # It ran code whose writes a new kernel would have no evidence of.


class NotebookRun(NamedTuple):
    """The latest run of a notebook, as its activity file describes it."""

    state_directory: Path
    exposure: AgentWriteState
    working_directory: str
    notebook: str
    pid: int
    process_start_time: float

    @property
    def is_alive(self) -> bool:
        """Whether the run's kernel still exists. The start time rules out a reused pid."""
        try:
            start_time = psutil.Process(self.pid).create_time()
        except psutil.Error:
            return False
        return abs(start_time - self.process_start_time) < _CLOCK_TOLERANCE_SECONDS


class ActivityFile:
    """One digit for the exposure, and then JSON that describes the run."""

    def __init__(self, state_directory: Path) -> None:
        self.exposure = AgentWriteState.NONE
        self._path = state_directory / _FILE_NAME
        self._descriptor: int | None = None
        previous_run = _read_file(self._path)
        if previous_run and previous_run.exposure:
            has_rebooted = psutil.boot_time() > previous_run.process_start_time
            # The recorder's claims are not synced, so a power failure may have lost some.
            self.exposure = AgentWriteState.UNRECORDED if has_rebooted else previous_run.exposure

    def publish_run(self, working_directory: str, notebook: Path | None) -> None:
        """Write the description of the run that this process hosts."""
        run = [working_directory, str(notebook or ""), os.getpid(), psutil.Process().create_time()]
        data = f"{self.exposure}{json.dumps(run)}".encode()
        with suppress(OSError):  # The journal reports a full disk.
            os.pwrite(self._open_file(), data, 0)
            os.ftruncate(self._open_file(), len(data))

    def set_exposure(self, exposure: AgentWriteState) -> None:
        if exposure != self.exposure:
            self.exposure = exposure
            with suppress(OSError):  # The journal reports a full disk.
                os.pwrite(self._open_file(), str(exposure).encode(), 0)

    def find_overlapping_runs(self, working_directory: Path) -> Iterator[NotebookRun]:
        """Yield the other live runs in `working_directory`, or in a directory above or below it."""
        for path in self._path.parent.parent.glob(f"*/{_FILE_NAME}"):
            run = None if path == self._path else _read_file(path)
            if run and _overlaps_directory(run, working_directory) and run.is_alive:
                yield run

    def close(self) -> None:
        """Close the file, and delete it unless the next kernel needs the exposure."""
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None
            if not self.exposure:
                self._path.unlink(missing_ok=True)

    def _open_file(self) -> int:
        if self._descriptor is None:
            self._descriptor = open_private(self._path, os.O_WRONLY | os.O_CREAT)
        return self._descriptor


def _read_file(path: Path) -> NotebookRun | None:
    """Return the run that the activity file `path` describes, or None if missing or damaged."""
    try:
        data = path.read_bytes()
        return NotebookRun(path.parent, AgentWriteState(int(data[:1])), *json.loads(data[1:]))
    except OSError, ValueError, TypeError:
        return None


def _overlaps_directory(run: NotebookRun, directory: Path) -> bool:
    run_directory = Path(run.working_directory)
    return directory.is_relative_to(run_directory) or run_directory.is_relative_to(directory)
