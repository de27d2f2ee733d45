"""The recorder: a process that is told of each write of the agent's before it happens.

A process with the seccomp filter can write only while its listener is served. The recorder
therefore outlives the kernel for as long as any such process does, and the next kernel attaches.
"""

import json
import math
import os
import resource
import select
import signal
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from wad_magic.attribution import seccomp
from wad_magic.attribution.process_memory import MemoryAccessError, ProcessMemory
from wad_magic.attribution.recorder_socket import get_socket_name, require_same_user, send_message
from wad_magic.attribution.rescued_files import rescue_file
from wad_magic.attribution.seccomp import Operation, SeccompNotification
from wad_magic.attribution.upcalls import KERNEL_TIMEOUT_SECONDS, UpcallTable
from wad_magic.attribution.write_ledger import WriteLedger
from wad_magic.attribution.write_log import WriteLog
from wad_magic.processes.launcher import install_filter

_EXPIRY_INTERVAL_SECONDS = 0.5
_JOB_START_TIMEOUT_SECONDS = 5.0
_SEND_TIMEOUT_SECONDS = 5.0
_MAX_UPCALL_PATH_COUNT = 200
_RECEIVE_BUFFER_BYTES = 1 << 16


@dataclass
class _PartialRequest:
    """The part of the next request that has arrived on one connection."""

    connection: socket.socket
    data: bytearray = field(default_factory=bytearray)
    descriptors: list[int] = field(default_factory=list)


class RecorderServer:
    """Serves the seccomp listeners and the kernel's requests on one thread, and never blocks."""

    def __init__(self, state_directory: Path) -> None:
        self._state_directory = state_directory
        socket_name = get_socket_name(state_directory)
        self._can_trace = _probe_filter(seccomp.build_filter_argument(socket_name))
        self._log = WriteLog(state_directory / "writes.jsonl")
        self._ledger = WriteLedger(self._log)
        self._memory = ProcessMemory()
        self._server = socket.create_server(f"\0{socket_name}", family=socket.AF_UNIX, backlog=1024)
        self._epoll = select.epoll()
        self._handlers: dict[int, Callable[[int], None]] = {}
        self._listeners: set[int] = set()
        self._kernel: socket.socket | None = None
        # Until this time the recorder waits for a kernel or a new job, even if it has no client.
        self._connect_deadline = time.monotonic() + KERNEL_TIMEOUT_SECONDS
        self._upcalls = UpcallTable()
        self._unreadable_threads: set[int] = set()
        self._register_handler(self._server.fileno(), self._accept_connection)
        self._register_handler(self._ledger.inotify.fileno(), lambda _: self._ledger.read_events())

    def serve_clients(self) -> None:
        """Run the event loop until neither a kernel nor a recorded process is left."""
        last_expiry_time = time.monotonic()
        while self._kernel or self._listeners or time.monotonic() < self._connect_deadline:
            for descriptor, mask in self._epoll.poll(_EXPIRY_INTERVAL_SECONDS):
                if handler := self._handlers.get(descriptor):
                    self._call_guarded(partial(handler, mask))
            now = time.monotonic()
            if now > last_expiry_time + _EXPIRY_INTERVAL_SECONDS:
                last_expiry_time = now
                self._call_guarded(partial(self._upcalls.expire_upcalls, now))
                self._call_guarded(self._ledger.expire_operations)
            self._log.flush_entries()
        self._server.close()
        self._ledger.expire_operations(timeout=0)
        self._log.flush_entries()

    def _call_guarded(self, action: Callable[[], None]) -> bool:
        """Return whether `action` succeeded. An exception must not end the event loop."""
        try:
            action()
        except OSError:
            return False  # A process, a path or a peer has vanished.
        except Exception:  # This process has no debug log, so the gap is the only report.
            self._log.mark_gap()
            return False
        return True

    def _register_handler(self, descriptor: int, handler: Callable[[int], None]) -> None:
        self._epoll.register(descriptor, select.EPOLLIN)
        self._handlers[descriptor] = handler

    def _unregister_handler(self, descriptor: int) -> None:
        self._epoll.unregister(descriptor)
        del self._handlers[descriptor]

    def _accept_connection(self, _: int) -> None:
        connection, _address = self._server.accept()
        require_same_user(connection)
        connection.settimeout(_SEND_TIMEOUT_SECONDS)
        request = _PartialRequest(connection)
        self._register_handler(connection.fileno(), partial(self._read_request, request))

    def _read_request(self, request: _PartialRequest, _: int) -> None:
        try:
            data, descriptors, _flags, _address = socket.recv_fds(
                request.connection, _RECEIVE_BUFFER_BYTES, 1
            )
        except ConnectionResetError:
            data = b""
            descriptors = []
        request.data += data
        request.descriptors += descriptors
        if not data:
            self._unregister_handler(request.connection.fileno())
            request.connection.close()
        elif data.endswith(b"\n"):
            message = json.loads(request.data)
            descriptors = request.descriptors
            request.data = bytearray()
            request.descriptors = []
            self._execute_request(request.connection, message, descriptors)

    def _execute_request(
        self, connection: socket.socket, message: list[Any], descriptors: list[int]
    ) -> None:
        ledger = self._ledger
        send_response = partial(_send_response, connection)
        match message:
            case ["attach", root]:
                self._attach_kernel(connection, root)
            case ["expect_job"]:
                self._connect_deadline = time.monotonic() + _JOB_START_TIMEOUT_SECONDS
                send_response(None)
            case ["listen"] if descriptors:
                self._add_listener(descriptors[0])
            case ["listen"]:  # A process could not install the filter.
                self._log.mark_gap()
            case ["announce", thread_id, kind, paths]:
                operation = Operation(kind, tuple(paths))
                self._record_operation(operation, thread_id, partial(send_response, None))
            case ["answer", upcall_id, snapshot_time_ns]:
                ledger.snapshot_time_ns = snapshot_time_ns
                self._upcalls.complete_upcall(upcall_id, descriptors)
                send_response(None)
            case ["query", paths]:
                authors = ledger.get_authors(paths)
                send_response([authors, self._log.has_gap or not self._can_trace])
            case ["claim", paths]:
                ledger.claim_paths(paths)
                send_response(None)
            case ["release", paths]:
                ledger.release_paths(paths)
                send_response(None)
            case ["reset", root, snapshot_time_ns]:
                ledger.root = root
                ledger.snapshot_time_ns = snapshot_time_ns
                ledger.release_all_paths()
                self._unreadable_threads.clear()
                send_response(None)

    def _attach_kernel(self, connection: socket.socket, root: str) -> None:
        self._detach_kernel()
        self._kernel = connection
        self._connect_deadline = 0.0
        self._ledger.root = root
        self._handlers[connection.fileno()] = lambda _: self._detach_kernel()
        send_message(connection, self._can_trace)

    def _detach_kernel(self) -> None:
        if self._kernel:
            self._unregister_handler(self._kernel.fileno())
            self._kernel.close()
            self._kernel = None
        self._upcalls.expire_upcalls(math.inf)

    def _add_listener(self, listener: int) -> None:
        seccomp.enable_fast_wake_up(listener)
        self._listeners.add(listener)
        self._register_handler(listener, partial(self._read_listener, listener))

    def _read_listener(self, listener: int, mask: int) -> None:
        if mask & select.EPOLLIN:
            notification = seccomp.receive_notification(listener)
            if not self._call_guarded(partial(self._handle_notification, listener, notification)):
                seccomp.continue_syscall(listener, notification)
        elif mask & select.EPOLLHUP:  # Its last process has ended.
            self._unregister_handler(listener)
            self._listeners.remove(listener)
            os.close(listener)

    def _handle_notification(
        self,
        listener: int,
        notification: SeccompNotification,
        descriptors: list[int] | None = None,
        is_retry: bool = False,
    ) -> None:
        """Record the write that `notification` announces, and then resume its process.

        On a retry, `descriptors` has the process's memory if the kernel could open it.
        """
        thread_id = notification.thread_id
        operation = None
        resume_caller = partial(self._resume_process, listener, notification)
        for descriptor in descriptors or ():
            self._memory.add_descriptor(thread_id, descriptor)
        try:
            read_memory = partial(self._memory.read_bytes, thread_id)
            operation = seccomp.decode_operation(notification, read_memory)
        except MemoryAccessError, PermissionError:
            if not is_retry and thread_id not in self._unreadable_threads:
                callback = partial(self._handle_notification, listener, notification, is_retry=True)
                self._upcalls.send_upcall(self._kernel, "open_memory", thread_id, callback)
                return
            self._unreadable_threads.add(thread_id)
            self._log.mark_gap()
        except OSError, OverflowError:
            pass  # An argument is invalid, so the system call will fail.
        if operation:
            self._record_operation(operation, thread_id, resume_caller)
        else:
            resume_caller()

    def _resume_process(self, listener: int, notification: SeccompNotification) -> None:
        if listener in self._listeners:
            seccomp.continue_syscall(listener, notification)

    def _record_operation(
        self, operation: Operation, thread_id: int, resume_caller: Callable[[], None]
    ) -> None:
        """Copy the unsaved files that `operation` affects, and then call `resume_caller`."""
        if not any(map(self._ledger.covers_path, operation.paths)):
            resume_caller()
            return
        unsaved_paths = self._ledger.find_unsaved_paths(operation)[:_MAX_UPCALL_PATH_COUNT]

        def begin_operation(response: list[int] | None) -> None:
            try:
                if response is None:  # No kernel saved the files.
                    for path in unsaved_paths:
                        self._call_guarded(partial(rescue_file, self._state_directory, path))
                self._ledger.begin_operation(operation, thread_id)
            finally:
                resume_caller()

        if unsaved_paths:
            self._upcalls.send_upcall(self._kernel, "save", unsaved_paths, begin_operation)
        else:
            begin_operation([])


def _send_response(connection: socket.socket, response: object) -> None:
    with suppress(OSError):  # The caller may have been interrupted.
        send_message(connection, response)


def _probe_filter(filter_argument: str) -> bool:
    """Return whether a process can install the filter, which gVisor and old kernels refuse."""
    if not filter_argument:
        return False
    pid = os.fork()
    if pid == 0:
        os._exit(1 if install_filter(filter_argument) < 0 else 0)
    _, wait_status = os.waitpid(pid, 0)
    return wait_status == 0


def main(state_directory: str) -> None:
    # Survive a command such as `pkill python`, since recorded processes need this one to write.
    for signal_number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, signal.SIG_IGN)
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
    server = RecorderServer(Path(state_directory))
    os.close(1)  # The kernel waits for this, and then connects.
    os.open(os.devnull, os.O_WRONLY)
    server.serve_clients()
