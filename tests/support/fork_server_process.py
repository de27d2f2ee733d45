"""The process of a fork server, which imports libraries once, and forks for each request.

Usage: python fork_server_process.py LISTENER_DESCRIPTOR MODULE...

A request is a JSON line with `module`, `arguments`, `environment` and `working_directory`, and
descriptors for stdout and stderr. The response is a line with the pid of a process that behaves
like `python -m module`, and later a line with its return code. The server exits when its stdin
closes, and a process is killed when the connection that requested it closes.
"""

import gc
import importlib
import json
import os
import runpy
import select
import signal
import site
import socket
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path

# The product behaves differently once one of these is imported, so each test decides that.
_FORBIDDEN_MODULES = {
    "ipywidgets",
    "joblib",
    "matplotlib",
    "multiprocessing.forkserver",
    "numpy",
    "pandas",
    "wad_magic",
}
# These read the environment at import, so only their dependencies stay imported.
_REIMPORTED_MODULES = ("ipykernel.kernelapp", "jupyterlab.labapp")


def preload_modules(names):
    gc.disable()
    # The repository replaces this script's directory, for modules of tests.support.
    sys.path[0] = str(Path(__file__).parents[2])
    for name in names:
        with suppress(ModuleNotFoundError):  # Transitive dependencies differ between versions.
            importlib.import_module(name)
    del sys.path[0]
    for name in _REIMPORTED_MODULES:
        if sys.modules.pop(name, None):
            package, _, attribute = name.rpartition(".")
            delattr(sys.modules[package], attribute)
    assert not _FORBIDDEN_MODULES & sys.modules.keys(), _FORBIDDEN_MODULES & sys.modules.keys()
    assert threading.active_count() == 1, "a preloaded module started a thread"
    # A collection in a child would otherwise visit, and so copy, every page of the libraries.
    gc.freeze()
    gc.enable()


def accept_connections(listener, module_names):
    """Fork for each connection to `listener`, and return that connection in the child only."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # The operating system reaps the children.
    is_preloaded = False
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
        if not is_preloaded:
            preload_modules(module_names)
            is_preloaded = True
        connection, _ = listener.accept()
        if os.fork() == 0:
            listener.close()
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            return connection
        connection.close()
    os._exit(0)


def receive_request(connection):
    """Return the request on `connection`, and make its descriptors stdout and stderr."""
    _, descriptors, _, _ = socket.recv_fds(connection, 1, 2)
    for target, descriptor in enumerate(descriptors, start=1):
        os.dup2(descriptor, target)
        os.close(descriptor)
    with connection.makefile("rb") as stream:
        return json.loads(stream.readline())


def monitor_process(pid, connection):
    """Send the return code of the child `pid` to `connection`, and exit."""

    def kill_on_disconnect():
        with suppress(OSError):
            connection.recv(1)
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)

    threading.Thread(target=kill_on_disconnect, daemon=True).start()
    _, status = os.waitpid(pid, 0)
    with suppress(OSError):
        connection.sendall(b"%d\n" % os.waitstatus_to_exitcode(status))
    os._exit(0)


def initialize_process(request):
    """Give this process the state that a new interpreter would have for `request`."""
    read_end, write_end = os.pipe()  # Jupyter gives a kernel a closed pipe as stdin.
    os.dup2(read_end, 0)
    os.close(read_end)
    os.close(write_end)
    os.chdir(request["working_directory"])
    os.environ.clear()
    os.environ.update(request["environment"])
    # Discard the values that were cached from the server's environment.
    time.tzset()
    tempfile.tempdir = None
    site.USER_BASE = None
    site.USER_SITE = None
    sys.path.insert(0, str(Path.cwd()))
    sys.argv[1:] = request["arguments"]


def main():
    listener = socket.socket(fileno=int(sys.argv[1]))
    connection = accept_connections(listener, sys.argv[2:])
    request = receive_request(connection)
    pid = os.fork()
    if pid:
        monitor_process(pid, connection)
    os.setsid()
    connection.sendall(b"%d\n" % os.getpid())
    connection.close()
    initialize_process(request)
    runpy.run_module(request["module"], run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    main()
