"""Starting the watchdog process, and the state that it passes to the next kernel."""

import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec import Struct, to_builtins

from wad_magic.settings import Wad


class RecoveryState(Struct):
    """The in-memory state that a run needs. It holds secrets, so it is never stored."""

    environment: dict[str, str]
    directory: str
    settings: dict[str, Any]
    had_own_client: bool
    notify_url: str
    secrets: list[str]

    @classmethod
    def from_kernel(
        cls, settings: Wad, directory: str, notify_url: str, secrets: list[str]
    ) -> RecoveryState:
        values = settings.trait_values(config=True)
        had_own_client = values.pop("client") is not None
        environment = {
            name: value for name, value in os.environ.copy().items() if not name.startswith("JPY_")
        }
        return cls(environment, directory, values, had_own_client, notify_url, secrets)

    def apply_to_kernel(self, settings: Wad) -> None:
        os.environ.update(self.environment)
        with suppress(OSError):  # A missing working directory pauses the run later.
            os.chdir(self.directory)
        for name, value in self.settings.items():
            setattr(settings, name, value)


class Watchdog:
    """The kernel's handle on the process in `watchdog_process.py`."""

    def __init__(self, connection_file: Path) -> None:
        self._connection_file = connection_file
        self._process: subprocess.Popen[bytes] | None = None
        # A forked worker that kept the pipe open would hide the kernel's death.
        os.register_at_fork(after_in_child=self._close_pipe)

    @property
    def is_alive(self) -> bool:
        return self._process is not None and self._process.poll() is None

    def send_state(self, recovery: RecoveryState) -> None:
        """Give the watchdog `recovery`, after starting its process if there is none."""
        if not self.is_alive:
            self._close_pipe()
            self._process = self._start_process()
        assert self._process
        assert self._process.stdin
        self._process.stdin.write(json.dumps(to_builtins(recovery)).encode() + b"\n")

    def stop_process(self) -> None:
        if self._process:
            self._process.kill()
            self._process.wait()
            self._close_pipe()

    def _start_process(self) -> subprocess.Popen[bytes]:
        script = Path(__file__).with_name("watchdog_process.py")
        # SIGINT is blocked until the child ignores it, so that an early interrupt cannot kill it.
        previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        try:
            return subprocess.Popen(
                [sys.executable, "-P", script, self._connection_file],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
            )
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)

    def _close_pipe(self) -> None:
        process = self._process
        self._process = None
        if process and process.stdin:
            process.stdin.close()
