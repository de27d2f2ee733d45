"""Starting `python -m module` by forking a process that has imported its libraries already.

Importing ipykernel and anthropic takes seconds, which is more than most tests need otherwise.
A forked process differs from a new interpreter in these ways:

- The preloaded libraries are in `sys.modules` from the start.
- /proc/PID/cmdline and /proc/PID/environ are those of the fork server.
- Its parent is a monitor process, not the process that requested it.
"""

import atexit
import json
import os
import select
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

# The interpreter, the loader or a preloaded library reads these before the fork.
_STARTUP_VARIABLE_PREFIXES = ("PYTHON", "LANG", "LC_", "LD_", "ANTHROPIC_LOG")


def _select_startup_variables(environment):
    return {
        name: value
        for name, value in environment.items()
        if name.startswith(_STARTUP_VARIABLE_PREFIXES)
    }


_STARTUP_VARIABLES = _select_startup_variables(os.environ)


def can_fork(environment):
    """Return whether a forked process can stand in for an interpreter with `environment`."""
    # The system libraries of macOS are not safe to use after a fork.
    return sys.platform == "linux" and _select_startup_variables(environment) == _STARTUP_VARIABLES


def start_fork_server(module_names):
    """Start a fork server, and return the path of its socket. It exits with this process.

    The server imports `module_names` at its first request.
    """
    directory = tempfile.mkdtemp(prefix="wad-fork-server-")
    address = str(Path(directory, "socket"))
    script = Path(__file__).with_name("fork_server_process.py")
    environment = {"HOME": directory, "PATH": os.environ["PATH"], **_STARTUP_VARIABLES}
    environment["PYDEVD_DISABLE_FILE_VALIDATION"] = "1"  # Silences a warning of debugpy.
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(address)
        listener.listen()
        process = subprocess.Popen(
            [sys.executable, script, str(listener.fileno()), *module_names],
            stdin=subprocess.PIPE,
            pass_fds=[listener.fileno()],
            cwd=directory,
            env=environment,
            start_new_session=True,
        )
    atexit.register(_stop_fork_server, process, directory)
    return address


def _stop_fork_server(process, directory):
    process.kill()
    process.communicate()
    shutil.rmtree(directory, ignore_errors=True)


class ForkedProcess:
    """`python -m module *arguments` in a new session, with part of the interface of `Popen`.

    `address` is the result of `start_fork_server`.
    """

    stdin = None
    stdout = None
    stderr = None

    def __init__(self, address, module, arguments, working_directory, environment):
        request = {
            "module": module,
            "arguments": list(arguments),
            "working_directory": str(working_directory),
            "environment": dict(environment),
        }
        self.returncode = None
        self._connection = socket.socket(socket.AF_UNIX)
        self._connection.connect(address)
        socket.send_fds(self._connection, [b"\0"], [1, 2])
        self._connection.sendall(json.dumps(request).encode() + b"\n")
        self.pid = self._receive_integer()

    def _receive_integer(self):
        with self._connection.makefile("rb", buffering=0) as stream:
            line = stream.readline()
        assert line, "the fork server closed the connection; its traceback is on stderr"
        return int(line)

    def poll(self):
        with suppress(subprocess.TimeoutExpired):
            self.wait(0)
        return self.returncode

    def wait(self, timeout=None):
        if self.returncode is None:
            poller = select.poll()
            poller.register(self._connection, select.POLLIN)
            if not poller.poll(None if timeout is None else timeout * 1000):
                raise subprocess.TimeoutExpired(f"pid {self.pid}", timeout)
            self.returncode = self._receive_integer()
            self._connection.close()
        return self.returncode

    def send_signal(self, signal_number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, signal_number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)
