"""A script that runs the job in the directory `argv[1]`, writes its log, and records its end.

A deliberate shutdown kills the kernel's process group. A canary process that stays in that group
distinguishes it from a crash, in which the kernel dies first.
"""

import ctypes
import json
import os
import select
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

lazy import psutil  # Importing it first would delay `setsid`, which protects against a crash.

_LOG_HEAD_BYTES = 100_000
_LOG_TAIL_BYTES = 500_000
_READ_SIZE_BYTES = 1 << 20
_POLL_INTERVAL_SECONDS = 0.02
_KERNEL_RESTART_TIMEOUT_SECONDS = 120
_PR_SET_CHILD_SUBREAPER = 36


class JobMonitor:
    """Supervises one job. The job is sandboxed, but the monitor is not."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._kernel_pid = os.getppid()  # 0 once the kernel or the canary has died.
        self._stop_reason = ""
        self._spec = json.loads((directory / "spec.json").read_bytes())
        self._log = (directory / "log").open("w+b", buffering=0)
        self._start_time = time.time()
        self._owner_seen_time = self._start_time
        self._canary: subprocess.Popen[bytes]

    def run_job(self) -> None:
        """Run the job to its end, and write the file `ended`."""
        self._detach_from_kernel()
        try:
            process = self._start_process()
            self._supervise_process(process)
            exit_code = process.wait()
        except OSError as error:
            exit_code = 1
            self._stop_reason = f"could not run ({error})"
        seconds = time.time() - self._start_time
        record = {"code": exit_code, "why": self._stop_reason, "seconds": seconds}
        draft_path = self._directory / "draft"
        draft_path.write_text(json.dumps(record))
        draft_path.rename(self._directory / "ended")

    def _detach_from_kernel(self) -> None:
        """Start the canary, leave the kernel's session, and adopt orphaned descendants."""
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # The canary must survive an interrupt.
        signal.signal(signal.SIGTERM, self._handle_sigterm)
        self._canary = subprocess.Popen(["cat"], stdin=subprocess.PIPE)
        os.setsid()
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, [])
        with suppress(OSError, AttributeError):  # Only Linux has prctl.
            ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)

    def _handle_sigterm(self, *_: object) -> None:
        self._stop_reason = "killed"

    def _start_process(self) -> subprocess.Popen[bytes]:
        with (self._directory / "result").open("wb") as result_file:
            return subprocess.Popen(
                self._spec["command"],
                cwd=self._spec["directory"],
                env=os.environ | {"WAD_RESULT": str(result_file.fileno())},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                pass_fds=[result_file.fileno()],
                preexec_fn=_lower_priority,
                start_new_session=True,
            )

    def _supervise_process(self, process: subprocess.Popen[bytes]) -> None:
        """Log the output until the job ends or must stop, then kill all that remains of it."""
        assert process.stdout
        pipe_fd = process.stdout.fileno()
        is_pipe_open = True
        # A command's background processes belong to its job for as long as they hold the pipe open.
        while process.poll() is None or (is_pipe_open and self._spec["language"] == "bash"):
            open_fds = [pipe_fd] if is_pipe_open else []
            if select.select(open_fds, [], [], _POLL_INTERVAL_SECONDS)[0]:
                is_pipe_open = self._copy_output(pipe_fd)
            if stop_reason := self._stop_reason or self._find_stop_reason():
                self._stop_reason = stop_reason
                break
        _kill_descendants()
        while select.select([pipe_fd], [], [], 0)[0] and self._copy_output(pipe_fd):
            pass

    def _copy_output(self, pipe_fd: int) -> bool:
        """Append one read to the log, which keeps its head and tail. Return False at EOF."""
        data = os.read(pipe_fd, _READ_SIZE_BYTES)
        with suppress(OSError):  # If the disk is full, the job continues without its log.
            self._log.write(data)
            log_size = self._log.tell()
            if log_size > _LOG_HEAD_BYTES + 2 * _LOG_TAIL_BYTES:
                tail = os.pread(self._log.fileno(), _LOG_TAIL_BYTES, log_size - _LOG_TAIL_BYTES)
                self._log.seek(_LOG_HEAD_BYTES)
                self._log.write(tail)
                self._log.truncate()
        return bool(data)

    def _find_stop_reason(self) -> str:
        """Return "timeout", "shutdown" or "abandoned", or "" if the job may continue."""
        now = time.time()
        timeout = self._spec["timeout"]
        if timeout and now > self._start_time + timeout:
            return "timeout"
        is_canary_dead = self._canary.poll() is not None
        if self._kernel_pid and is_canary_dead:
            time.sleep(0.5)  # If the kernel survives this, only the canary was killed.
            was_shut_down = os.getppid() != self._kernel_pid
            self._kernel_pid = 0
            return "shutdown" if was_shut_down else ""
        if os.getppid() == self._kernel_pid:
            self._owner_seen_time = now
            return ""
        self._kernel_pid = 0
        if now < self._owner_seen_time + 1 or self._can_be_collected(now):
            return ""
        return "abandoned"

    def _can_be_collected(self, now: float) -> bool:
        """Return whether a kernel owns the run, or a restarted kernel could still resume it."""
        try:
            owner_record = (self._directory.parent / "owner").read_bytes()
            owner_pid, launcher_pid, deadline = json.loads(owner_record)
        except OSError, ValueError:
            return False
        if _is_alive(owner_pid):
            self._owner_seen_time = now
            return True
        time.sleep(0.2)
        restart_deadline = max(deadline, self._owner_seen_time + _KERNEL_RESTART_TIMEOUT_SECONDS)
        return _is_alive(launcher_pid) and now < restart_deadline


def _kill_descendants() -> None:
    while descendants := _list_live_descendants():
        for process in descendants:
            with suppress(psutil.Error):  # It may have exited meanwhile.
                process.kill()
        time.sleep(0.005)


def _list_live_descendants() -> list[psutil.Process]:
    return [child for child in psutil.Process().children(recursive=True) if _is_alive(child.pid)]


def _is_alive(pid: int) -> bool:
    try:
        return pid > 0 and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def _lower_priority() -> None:
    """Make the scheduler and the OOM killer favour the kernel over this process."""
    os.nice(10)
    for name, value in (("oom_score_adj", "1000"), ("autogroup", "10")):
        with suppress(OSError):  # Only Linux has these files.
            Path("/proc/self", name).write_text(value)


if __name__ == "__main__":
    JobMonitor(Path(sys.argv[1])).run_job()
