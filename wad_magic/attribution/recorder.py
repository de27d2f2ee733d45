"""The kernel's side of the recorder process."""

import json
import socket
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

from wad_magic.attribution.recorder_socket import (
    get_socket_name,
    open_connection,
    send_message,
    send_request,
)
from wad_magic.attribution.seccomp import Operation, build_filter_argument
from wad_magic.journal.events import Author
from wad_magic.processes.helper import start_helper_process
from wad_magic.util.loggers import get_logger

SaveFiles = Callable[[list[str], Callable[[], None]], None]
"""Takes real paths, and a function to call once their present content is in the store."""

_REQUEST_TIMEOUT_SECONDS = 90.0  # Longer than the recorder waits for the kernel.
_OTHER_RECORDER_TIMEOUT_SECONDS = 2.0
_THREAD_EXIT_TIMEOUT_SECONDS = 1.0
_PROCESS_EXIT_TIMEOUT_SECONDS = 0.2

_logger = get_logger(__name__)


class Recorder:
    """A client of the recorder process, which any thread may use.

    While no process is attached, it has no claims and reports that writes are missed.
    """

    def __init__(self, state_directory: Path) -> None:
        self.can_trace = False  # Whether the writes of processes are reported.
        self.snapshot_time_ns = 0
        self.attachment_count = 0
        self._state_directory = state_directory
        self._socket_name = get_socket_name(state_directory)
        self._connection: socket.socket | None = None
        self._idle_connections: deque[socket.socket] = deque()
        self._thread: threading.Thread | None = None
        self._process: subprocess.Popen[bytes] | None = None

    @property
    def is_attached(self) -> bool:
        return self._connection is not None

    def get_filter_argument(self) -> str:
        """Return the argument with which a new process reports its writes, or "" if it cannot."""
        return build_filter_argument(self._socket_name) if self.can_trace else ""

    def attach_process(self, root: str, save_files: SaveFiles) -> None:
        """Connect to this notebook's recorder, and start one if none runs."""
        if self.is_attached or sys.platform != "linux":
            return
        try:
            self._connect_or_start_process(root, save_files)
        except OSError, ValueError:
            _logger.debug("Could not attach to the recorder process.", exc_info=True)

    def detach_process(self) -> None:
        """Disconnect from the recorder, which exits once no recorded process is left."""
        if connection := self._connection:
            with suppress(OSError):  # The thread has already closed it.
                connection.shutdown(socket.SHUT_RDWR)
        if self._thread:
            self._thread.join(_THREAD_EXIT_TIMEOUT_SECONDS)
        if self._process:
            with suppress(subprocess.TimeoutExpired):  # It stays for as long as a job does.
                self._process.wait(_PROCESS_EXIT_TIMEOUT_SECONDS)

    def announce_operation(self, operation: Operation) -> None:
        """Claim a write of the kernel's own process. Blocks until the write may proceed."""
        self._send_request(["announce", threading.get_native_id(), *operation])

    def expect_job(self) -> None:
        """Keep the recorder alive until a job has started, even if the kernel dies first."""
        self._send_request(["expect_job"])

    def claim_paths(self, paths: Collection[str]) -> None:
        """Claim `paths` as they are now."""
        self._send_request(["claim", list(paths)])

    def query_authors(self, paths: Collection[str]) -> tuple[dict[str, Author], bool]:
        """Return the authors of the claimed `paths`, and whether any write may have been missed."""
        authors, has_missed_writes = self._send_request(["query", list(paths)]) or ({}, True)
        return authors, has_missed_writes

    def release_paths(self, paths: Collection[str]) -> None:
        self._send_request(["release", list(paths)])

    def reset_claims(self, root: str) -> None:
        """Forget the finished claims, which a snapshot must have used, and record `root`."""
        self._send_request(["reset", root, self.snapshot_time_ns])

    def _connect_or_start_process(self, root: str, save_files: SaveFiles) -> None:
        try:
            self._open_upcall_connection(root, save_files)
        except OSError, ValueError:  # No recorder is running, or it is exiting.
            self._start_process()
            self._open_upcall_connection(root, save_files)

    def _start_process(self) -> None:
        """Start the recorder, and wait until it closes its output to signal that it listens."""
        self._process = start_helper_process(
            "wad_magic.attribution.recorder_process", str(self._state_directory)
        )
        assert self._process.stdin
        assert self._process.stdout
        with self._process.stdin, self._process.stdout as output:
            output.read()

    def _open_upcall_connection(self, root: str, save_files: SaveFiles) -> None:
        with ExitStack() as on_failure:
            connection = open_connection(self._socket_name, _REQUEST_TIMEOUT_SECONDS)
            on_failure.enter_context(connection)
            send_message(connection, ["attach", root])
            upcalls = on_failure.enter_context(connection.makefile("rb"))
            self.can_trace = json.loads(upcalls.readline())
            on_failure.pop_all()
        connection.settimeout(None)
        self._connection = connection
        self.attachment_count += 1
        serve_upcalls = partial(self._serve_upcalls, connection, upcalls, save_files)
        self._thread = threading.Thread(target=serve_upcalls, name="wad-recorder", daemon=True)
        self._thread.start()

    def _serve_upcalls(
        self, connection: socket.socket, upcalls: BinaryIO, save_files: SaveFiles
    ) -> None:
        """Respond to the recorder's upcalls until the connection ends."""
        try:
            with connection, upcalls:
                for upcall_id, kind, argument in map(json.loads, upcalls):
                    if kind == "save":
                        save_files(argument, partial(self._send_upcall_response, upcall_id))
                    else:
                        self._send_memory_descriptor(upcall_id, argument)
        except OSError, ValueError:
            _logger.debug("Lost the connection to the recorder process.", exc_info=True)
        self._connection = None
        self.can_trace = False
        with suppress(IndexError):  # Other threads pop too, so a length check would race.
            while True:
                self._idle_connections.pop().close()

    def _send_memory_descriptor(self, upcall_id: int, thread_id: int) -> None:
        try:
            with Path(f"/proc/{thread_id}/mem").open("rb", buffering=0) as memory:
                self._send_upcall_response(upcall_id, [memory.fileno()])
        except OSError:  # The process has exited, or is not a descendant of this kernel.
            self._send_upcall_response(upcall_id)

    def _send_upcall_response(self, upcall_id: int, descriptors: Sequence[int] = ()) -> None:
        self._send_request(["answer", upcall_id, self.snapshot_time_ns], descriptors)

    def _send_request(self, request: Sequence[object], descriptors: Sequence[int] = ()) -> Any:
        """Return the response to `request`, or None if the recorder is gone or times out.

        A request may wait for another thread's, so each takes a connection of its own. A failure
        is not logged, because the audit hook calls this and opening the log would reenter it.
        """
        if not self.is_attached:
            return None
        with suppress(OSError), ExitStack() as on_failure:
            try:
                connection = self._idle_connections.pop()
            except IndexError:
                connection = open_connection(self._socket_name, _REQUEST_TIMEOUT_SECONDS)
            on_failure.callback(connection.close)
            response = send_request(connection, request, descriptors)
            on_failure.pop_all()
            self._idle_connections.append(connection)
            return response
        return None


def query_other_recorder(state_directory: Path, paths: Collection[str]) -> set[str]:
    """Return those of `paths` that the agent of another notebook wrote."""
    if sys.platform != "linux":
        return set()
    socket_name = get_socket_name(state_directory)
    try:
        with open_connection(socket_name, _OTHER_RECORDER_TIMEOUT_SECONDS) as connection:
            authors, _ = send_request(connection, ["query", list(paths)])
    except OSError:  # That notebook has no recorder, or it does not respond.
        return set()
    return {path for path, author in authors.items() if author == "agent"}
