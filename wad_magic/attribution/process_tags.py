"""A tag on each process that the agent starts, which all its descendants inherit.

The tag is the soft limit on file locks. Every child inherits that limit, anyone can read it, and
Linux does not enforce it. Where it cannot be set, as on macOS and under gVisor, the tag is an
environment variable, and a process that has cleared it is found through its ancestors.
"""

import hashlib
import os
import resource
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress

import psutil

from wad_magic.attribution import context

_RLIMIT_LOCKS = 10
_MAX_CALL_COUNT = 1 << 20
_TAG_VARIABLE = "WAD_PROCESS_TAG"


class ProcessTags:
    """A tag names the notebook, so that it outlasts a crash, and the Python call, or 0 for none."""

    def __init__(self, notebook: bytes) -> None:
        self._notebook_id = int.from_bytes(hashlib.sha256(notebook).digest()[:5]) | 1 << 40
        self._lock = threading.RLock()
        self._call = 0
        # A `Process` equals another only if their start times do, so a reused pid never matches.
        self._children: dict[psutil.Process, int] = {}
        self.uses_resource_limit = self._probe_limit()

    def start_process(self, call: int | None, start: Callable[[Mapping[str, str]], int]) -> int:
        """Start a process with the tag of `call`, or with no tag for None, and return its pid.

        `start` gets the environment variables to add, and returns the pid.
        """
        if self.uses_resource_limit:
            with self.set_own_tag(call):
                return start({})
        if call is None:
            return start({})
        pid = start({_TAG_VARIABLE: str(self._encode_tag(call))})
        if pid:
            self.tag_process(pid, call)
        return pid

    def begin_call(self) -> int:
        """Return the number that tags the processes of the next Python call."""
        self._call = self._call % (_MAX_CALL_COUNT - 1) + 1
        return self._call

    def get_call(self, pid: int) -> int | None:
        """Return the call in the tag of `pid`, or None if that process is not the agent's."""
        if pid == os.getpid():
            return None
        # The process may have exited, belong to another user, or have a malformed variable.
        with suppress(OSError, psutil.Error, ValueError):
            if self.uses_resource_limit:
                return self._decode_tag(resource.prlimit(pid, _RLIMIT_LOCKS)[0])
            process = psutil.Process(pid)
            for ancestor in (process, *process.parents()):
                if ancestor in self._children:
                    return self._children[ancestor]
            return self._decode_tag(int(process.environ().get(_TAG_VARIABLE, 0)))
        return None

    def _encode_tag(self, call: int) -> int:
        return self._notebook_id * _MAX_CALL_COUNT + call

    def _decode_tag(self, tag: int) -> int | None:
        notebook, call = divmod(tag, _MAX_CALL_COUNT)
        return call if notebook == self._notebook_id else None

    def _probe_limit(self) -> bool:
        """Return whether this system can set the resource limit and read it back."""
        if sys.platform == "linux":
            with suppress(OSError, ValueError), self.set_own_tag(0):
                return resource.prlimit(os.getpid(), _RLIMIT_LOCKS)[0] == self._encode_tag(0)
        return False

    @contextmanager
    def set_own_tag(self, call: int | None) -> Iterator[None]:
        """Tag this process with `call`, and keep other threads from starting a child meanwhile."""
        with self._lock, ExitStack() as stack:
            if call is not None:
                soft_limit, hard_limit = resource.getrlimit(_RLIMIT_LOCKS)
                resource.setrlimit(_RLIMIT_LOCKS, (self._encode_tag(call), hard_limit))
                stack.callback(resource.setrlimit, _RLIMIT_LOCKS, (soft_limit, hard_limit))
            yield

    def get_current_call(self, argv: object = "") -> int | None:
        """Return the call that tags a process started now with `argv`, or None for the user's."""
        if not context.is_agent_command(argv):
            return None
        is_background_thread = threading.current_thread() in context.agent_threads
        return self._call if context.is_python_call_running() and not is_background_thread else 0

    def tag_process(self, pid: int, call: int) -> None:
        """Give the running process `pid` the tag of `call`."""
        with suppress(OSError, psutil.Error):  # It has already exited.
            if self.uses_resource_limit:
                _, hard_limit = resource.prlimit(pid, _RLIMIT_LOCKS)
                resource.prlimit(pid, _RLIMIT_LOCKS, (self._encode_tag(call), hard_limit))
                return
            with self._lock:
                live_children = {
                    child: child_call
                    for child, child_call in self._children.items()
                    if child.is_running()
                }
                self._children = live_children | {psutil.Process(pid): call}
