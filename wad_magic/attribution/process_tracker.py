"""Finding and killing the processes that have the agent's tag."""

import time
from collections.abc import Iterable
from contextlib import suppress

import psutil

from wad_magic.attribution.process_tags import ProcessTags

_MAX_KILL_ROUND_COUNT = 10  # A process may start another as it is killed.
_MAX_COMMAND_READ_COUNT = 100
_COMMAND_POLL_INTERVAL_SECONDS = 0.001


class ProcessTracker:
    """Finds the agent's processes, of which the shells are idle between tool calls."""

    def __init__(self, tags: ProcessTags) -> None:
        self.tags = tags
        self._shells: set[psutil.Process] = set()

    def add_shell(self, pid: int) -> None:
        """Register the shell `pid`, and the SDK's watchdog, whose last argument is `pid`."""
        self._shells = {shell for shell in self._shells if shell.is_running()}
        for child in psutil.Process().children():
            with suppress(psutil.Error):  # The child has exited.
                if child.pid == pid or _read_command(child)[-1:] == [str(pid)]:
                    self._shells.add(child)

    def has_background_processes(self) -> bool:
        return bool(self._find_processes() - self._shells)

    def kill_processes(self, call: int | None = None) -> None:
        """Kill the processes of one Python call, or with None all of them."""
        killed: set[psutil.Process] = set()
        for _ in range(_MAX_KILL_ROUND_COUNT):
            processes = self._find_processes(call) - killed
            if not processes:
                break
            killed |= processes
            for process in processes:
                with suppress(psutil.Error):  # It has already exited.
                    process.kill()  # This checks that the pid has not been reused.

    def _find_processes(self, call: int | None = None) -> set[psutil.Process]:
        """Return the live processes with the tag of `call`, or with None of any call."""
        processes = set()
        for pid in psutil.pids():
            tagged_call = self.tags.get_call(pid)
            if tagged_call is not None and call in (None, tagged_call):
                with suppress(psutil.Error):  # It has exited since it was listed.
                    process = psutil.Process(pid)
                    if process.status() != psutil.STATUS_ZOMBIE:
                        processes.add(process)
        return processes


def list_open_files(processes: Iterable[psutil.Process], only_writable: bool = False) -> set[str]:
    """Return the paths that `processes` have open. `only_writable` has an effect only on Linux."""
    paths: set[str] = set()
    for process in processes:
        with suppress(psutil.Error):  # It has exited, or denies access.
            for file in process.open_files():
                if not (only_writable and getattr(file, "mode", "") == "r"):
                    paths.add(file.path)
    return paths


def _read_command(process: psutil.Process) -> list[str]:
    """Return the command line, polling because it is empty while the launcher calls `execve`."""
    for _ in range(_MAX_COMMAND_READ_COUNT):
        command = process.cmdline()
        if command or process.status() == psutil.STATUS_ZOMBIE:
            break
        time.sleep(_COMMAND_POLL_INTERVAL_SECONDS)
    return command
