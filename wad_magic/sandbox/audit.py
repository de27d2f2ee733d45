"""The audit hook that checks and reports the writes of Python code in the kernel's process."""

import errno
import fcntl
import math
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from wad_magic.attribution import context
from wad_magic.attribution.seccomp import WRITE_FLAGS, Operation, OperationKind, resolve_path
from wad_magic.sandbox.policy import WritePolicy

_PathArguments = list[tuple[int, int | None]]
"""For each path of an audit event, the indexes of the path and of its `dir_fd` argument."""

# These change a directory entry, and so do not follow a link in the last component.
_ENTRY_EVENTS: dict[str, _PathArguments] = {
    "os.remove": [(0, 1)],
    "os.rmdir": [(0, 1)],
    "os.mkdir": [(0, 2)],
    "shutil.rmtree": [(0, 1)],
    "os.rename": [(0, 2), (1, 3)],
    "os.link": [(0, 2), (1, 3)],
    "os.symlink": [(1, 2)],
}
_CONTENT_EVENTS: dict[str, _PathArguments] = {
    "open": [(0, None)],
    "os.truncate": [(0, None)],
    "os.chmod": [(0, 2)],
    "os.chown": [(0, 3)],
    "os.utime": [(0, 3)],
}
_WRITE_EVENTS = _ENTRY_EVENTS | _CONTENT_EVENTS
# `shutil.rmtree` raises an event for each entry, and `os.chown` changes nothing that is saved.
_OPERATION_KINDS: dict[str, OperationKind] = {
    "open": "open",
    "os.remove": "remove",
    "os.rmdir": "remove",
    "os.rename": "rename",
    "os.mkdir": "create",
    "os.link": "create",
    "os.symlink": "create",
    "os.truncate": "attribute",
    "os.chmod": "attribute",
    "os.utime": "attribute",
}
_MAX_REFUSAL_COUNT = 100
_MACOS_MAX_PATH_BYTES = 1024

_enabled_auditors: list[WriteAuditor] = []


class WriteAuditor:
    """Raises `PermissionError` in the agent's code for a write that the policy refuses."""

    def __init__(self, observe_write: Callable[[Operation], None]) -> None:
        """`observe_write` is called before each permitted write, including the user's."""
        self._observe_write = observe_write
        self._refusals: dict[str, None] = {}  # An ordered set.
        self._policy: WritePolicy | None = None
        self._call_start_time = math.inf

    def set_policy(self, policy: WritePolicy | None) -> None:
        self._policy = policy

    def begin_python_call(self) -> None:
        self._call_start_time = time.time()
        _install_hook()

    @contextmanager
    def enable_checks(self) -> Iterator[None]:
        _enabled_auditors.append(self)
        try:
            yield
        finally:
            _enabled_auditors.remove(self)

    def check_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        """Refuse or report the write that the audit event `event` announces."""
        is_agent = context.is_agent()
        if not is_agent and threading.current_thread().name.startswith("wad"):
            return
        try:
            paths = _get_event_paths(event, arguments)
        except OSError, TypeError, ValueError:
            return  # The current directory is gone or an argument is invalid, so the call fails.
        if event == "os.mkdir" and os.path.lexists(paths[0]):
            return  # Let the call raise the `FileExistsError` that `exist_ok` handles.
        if is_agent and self._policy:
            state_home = self._policy.state_home
            for path in paths:
                moves_state_home = event in _ENTRY_EVENTS and state_home.startswith(f"{path}/")
                self.require_writable(state_home if moves_state_home else path)
        if paths and (kind := _OPERATION_KINDS.get(event)):
            self._observe_write(Operation(kind, paths if kind == "rename" else paths[-1:]))

    def require_writable(self, real_path: str) -> None:
        """Record a refusal and raise `PermissionError` unless the policy permits `real_path`."""
        if self._policy and not self._policy.permits_write(real_path):
            if "__pycache__" not in real_path and len(self._refusals) < _MAX_REFUSAL_COUNT:
                self._refusals[self._describe_refusal(real_path)] = None
            raise PermissionError(errno.EACCES, "The sandbox refuses to write", real_path)

    def take_refusals(self) -> list[str]:
        """Return and forget the refused paths, each of which may be followed by a remark."""
        refusals = self._refusals
        self._refusals = {}
        return list(refusals)

    def _describe_refusal(self, path: str) -> str:
        """Return `path`, with a remark if native code has already written to it.

        LightGBM, for example, writes a file natively and then opens it again from Python.
        """
        try:
            was_written = os.path.isfile(path) and os.stat(path).st_mtime >= self._call_start_time
        except OSError:  # The file was deleted between the two calls.
            return path
        return f"{path} (but something wrote to it during the call)" if was_written else path


@cache
def _install_hook() -> None:
    """Install the hook at first need, since it cannot be removed and runs for the user's code."""

    def dispatch_event(event: str, arguments: tuple[Any, ...]) -> None:
        if event in _WRITE_EVENTS and (event != "open" or arguments[2] & WRITE_FLAGS):
            for auditor in _enabled_auditors:
                auditor.check_event(event, arguments)

    sys.addaudithook(dispatch_event)


def _get_event_paths(event: str, arguments: tuple[Any, ...]) -> tuple[str, ...]:
    """Return the real paths that `event` affects, omitting any that is given as a descriptor."""
    paths = []
    for path_index, descriptor_index in _WRITE_EVENTS[event]:
        if isinstance(arguments[path_index], int):
            continue
        path = os.fsdecode(arguments[path_index])
        descriptor = None if descriptor_index is None else arguments[descriptor_index]
        if descriptor is not None and descriptor >= 0 and not path.startswith("/"):
            path = f"{_get_descriptor_path(descriptor)}/{path}"
        paths.append(resolve_path(path, follows_link=event in _CONTENT_EVENTS))
    return tuple(paths)


def _get_descriptor_path(descriptor: int) -> str:
    if sys.platform == "darwin":
        path = fcntl.fcntl(descriptor, fcntl.F_GETPATH, bytes(_MACOS_MAX_PATH_BYTES))
        return os.fsdecode(path.partition(b"\0")[0])
    return os.readlink(f"/proc/self/fd/{descriptor}")
