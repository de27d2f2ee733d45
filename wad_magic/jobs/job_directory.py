"""The files of one job, through which its monitor and any later kernel find it."""

import json
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from wad_magic.processes import unattended
from wad_magic.util.output_buffer import OutputBuffer
from wad_magic.util.private_files import write_atomically

_MONITOR_SCRIPT = Path(__file__).with_name("job_monitor.py")
_DESCRIPTION_BY_STOP_REASON = {
    "killed": "was killed",
    "timeout": "timed out",
    "shutdown": "was ended by a shutdown of the kernel",
    "abandoned": "was ended, since no kernel came back for it",
    "lost": "was lost: something killed the process that kept it",
}


class JobOutcome(NamedTuple):
    """How a job ended. `description` completes the sentence "Job 1 ..."."""

    description: str
    has_failed: bool
    seconds: float


class JobDirectory:
    """The directory of a job.

    The kernel writes `spec.json`, `pieces` (the chunks of the variables), `keeper` (the monitor's
    pid) and `reason` (why it killed the job). The monitor writes `log` and `ended`, and a Python
    job writes `result`.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._child: subprocess.Popen[bytes] | None = None  # The monitor, if we started it.

    @property
    def spec(self) -> dict[str, Any]:
        return dict(self._read_json("spec.json"))

    def write_json(self, name: str, value: object) -> None:
        with write_atomically(self.path / name) as file:
            file.write(json.dumps(value).encode())

    def start_monitor(self, extra_variables: Mapping[str, str]) -> int:
        """Start the monitor with `extra_variables` in its environment, and return its pid."""
        # The monitor inherits the mask, and unblocks the signals once it has set its handlers.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT, signal.SIGTERM])
        try:
            self._child = subprocess.Popen(
                [sys.executable, "-P", _MONITOR_SCRIPT, self.path],
                cwd=self.path,
                env={**unattended.build_environment(), **extra_variables},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
            )
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        self.write_json("keeper", self._child.pid)
        return self._child.pid

    def find_monitor(self) -> psutil.Process | None:
        """Return the monitor process, or None if it has not started or has exited."""
        if self._child and self._child.poll() is not None:
            return None
        with suppress(OSError, ValueError, psutil.Error):
            process = psutil.Process(int((self.path / "keeper").read_bytes()))
            # The pid of a monitor that an earlier kernel started may have been reused.
            if self._child or str(self.path) in process.cmdline():
                return process
        return None

    def read_outcome(self) -> JobOutcome:
        """Return how the job ended. The monitor must have exited."""
        try:
            record = self._read_json("ended")
        except OSError:
            record = {"code": 1, "why": "lost", "seconds": 0.0}
        exit_code = record["code"]
        if stop_reason := record["why"]:
            return JobOutcome(self._describe_stop_reason(stop_reason), True, record["seconds"])
        return JobOutcome(_describe_exit_code(exit_code), bool(exit_code), record["seconds"])

    def read_output(self, limit: int) -> OutputBuffer:
        """Return the log, truncated to `limit` characters. It is empty if there is no log yet."""
        try:
            data = (self.path / "log").read_bytes()
        except OSError:
            return OutputBuffer()
        return OutputBuffer(data.decode(errors="replace"), limit)

    def get_output_size(self) -> int:
        try:
            return (self.path / "log").stat().st_size
        except OSError:
            return 0

    def measure_usage(self) -> tuple[int, float]:
        """Return the resident bytes and the CPU seconds of the job's processes."""
        memory_bytes = 0
        cpu_seconds = 0.0
        if monitor := self.find_monitor():
            with suppress(psutil.Error):  # A process may exit meanwhile.
                for process in monitor.children(recursive=True):
                    memory_bytes += process.memory_info().rss
                    cpu_seconds += sum(process.cpu_times()[:4])
        return memory_bytes, cpu_seconds

    def link_chunks(self, store_directory: Path, names: set[str]) -> None:
        """Link the chunks `names` into the job, since the store may evict them while it waits."""
        chunk_directory = self.path / "pieces"
        chunk_directory.mkdir(mode=0o700)
        for name in names:
            with suppress(FileNotFoundError):  # The job reports a missing chunk if it needs it.
                try:
                    os.link(store_directory / name, chunk_directory / name)
                except PermissionError:  # The file system has no hard links.
                    (chunk_directory / name).symlink_to(store_directory / name)

    def remove_files(self) -> None:
        """Remove the directory, and the job's scratch directory if it has one."""
        with suppress(OSError, KeyError):
            shutil.rmtree(self.spec["scratch"], ignore_errors=True)
        shutil.rmtree(self.path, ignore_errors=True)

    def _read_json(self, name: str) -> Any:
        return json.loads((self.path / name).read_bytes())

    def _describe_stop_reason(self, stop_reason: str) -> str:
        try:
            return f"was killed {self._read_json('reason')}"
        except OSError:  # The kernel did not kill it.
            return _DESCRIPTION_BY_STOP_REASON.get(stop_reason, stop_reason)


def _describe_exit_code(exit_code: int) -> str:
    if exit_code == -signal.SIGKILL:
        return "was killed by the system, probably for want of memory"
    if exit_code < 0:
        return f"crashed ({signal.strsignal(-exit_code)})"
    return f"failed with exit code {exit_code}" if exit_code else "finished"
