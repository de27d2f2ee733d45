"""The threads in which the user's code may run beside the agent's, and what they can reach."""

import re
import sys
import threading
import traceback
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from types import BuiltinMethodType, CodeType, FrameType, FunctionType, MethodType
from typing import Any

from wad_magic.attribution import context

# A thread that starts in one of these runs the user's code only while its stack shows that code.
_INFRASTRUCTURE_PACKAGES = frozenset((
    "IPython", "_pydevd_bundle", "anyio", "asyncio", "concurrent", "debugpy", "ipykernel", "joblib",
    "loky", "multiprocessing", "prompt_toolkit", "pydevd", "tqdm", "wad_magic", "wakepy", "zmq",
))  # fmt: skip
_IMMUTABLE_TYPES = (bool, bytes, complex, float, int, str, type(None))
_LIBRARY_PATH_PATTERN = re.compile(r"/lib(64)?/python")
_PACKAGE_DIRECTORY = f"{Path(__file__).parents[1]}/"
_NON_USER_FILE_PREFIXES = (_PACKAGE_DIRECTORY, context.AGENT_FILE_PREFIX, "<frozen", "<string>")
_MAX_TUPLE_ITEM_COUNT = 20


def list_user_threads() -> list[threading.Thread]:
    """Return the threads, other than the main one, that may be running the user's code."""
    frames = sys._current_frames()
    return [
        thread
        for thread in threading.enumerate()
        if thread is not threading.main_thread()
        and not thread.name.startswith("wad")
        and thread not in context.agent_threads
        and thread not in context.threads_started_by_agent
        and _may_run_user_code(frames.get(thread.ident or 0))
    ]


class ThreadCounters:
    """One of Linux's counters for each of `threads`, as read when this was created."""

    def __init__(
        self, threads: Iterable[threading.Thread], file_name: str, field_index: int
    ) -> None:
        self._file_name = file_name
        self._field_index = field_index
        self._values = {thread: self._read_value(thread) for thread in threads}

    @classmethod
    def from_bytes_written(cls, threads: Iterable[threading.Thread]) -> ThreadCounters:
        return cls(threads, "io", 3)

    @classmethod
    def from_run_time(cls, threads: Iterable[threading.Thread]) -> ThreadCounters:
        return cls(threads, "schedstat", 0)

    def find_advanced_threads(
        self, new_threads: Iterable[threading.Thread] = ()
    ) -> list[threading.Thread]:
        """Return the threads whose counter has advanced or cannot be read, `new_threads` too."""
        values = dict.fromkeys(new_threads, b"0") | self._values
        return [
            thread
            for thread, value in values.items()
            if value is None or self._read_value(thread) != value
        ]

    def _read_value(self, thread: threading.Thread) -> bytes | None:
        with suppress(OSError, IndexError):  # The thread has exited, or the system lacks the file.
            path = Path(f"/proc/self/task/{thread.native_id}/{self._file_name}")
            return path.read_bytes().split()[self._field_index]
        return None


def find_reachable_names(thread: threading.Thread, namespace: Mapping[str, Any]) -> set[str]:
    """Return the variables that `thread` holds, or that the notebook's code on its stack names."""
    frames = list(_walk_frames(sys._current_frames().get(thread.ident or 0)))
    references = list(vars(thread).values())
    for frame in frames:
        references += list(frame.f_locals.values())
    references += [
        item
        for value in references
        if type(value) is tuple
        for item in value[:_MAX_TUPLE_ITEM_COUNT]
    ]
    references += [
        value.__self__ for value in references if type(value) in (BuiltinMethodType, MethodType)
    ]
    referenced_ids = {id(value) for value in references if type(value) not in _IMMUTABLE_TYPES}
    codes = [frame.f_code for frame in frames if frame.f_globals is namespace]
    codes += [value.__code__ for value in references if _is_notebook_function(value, namespace)]
    names = {name for name, value in dict(namespace).items() if id(value) in referenced_ids}
    return names | find_named_variables(codes, namespace)


def find_named_variables(codes: list[CodeType], namespace: Mapping[str, Any]) -> set[str]:
    """Return the names in `codes` and, transitively, in the notebook functions that they name."""
    names: set[str] = set()
    for code in codes:  # The loop extends `codes`.
        codes += (constant for constant in code.co_consts if isinstance(constant, CodeType))
        values: list[Any] = [namespace.get(name) for name in code.co_names if name not in names]
        codes += (value.__code__ for value in values if _is_notebook_function(value, namespace))
        names.update(code.co_names)
    return names


def is_user_code(code: CodeType) -> bool:
    """Return whether `code` belongs neither to this package, nor to the agent or a library."""
    file_name = code.co_filename
    return not (
        file_name.startswith(_NON_USER_FILE_PREFIXES) or _LIBRARY_PATH_PATTERN.search(file_name)
    )


def _is_notebook_function(value: Any, namespace: Mapping[str, Any]) -> bool:
    return type(value) is FunctionType and value.__globals__ is namespace


def _walk_frames(innermost: FrameType | None) -> Iterator[FrameType]:
    if innermost:
        for frame, _ in traceback.walk_stack(innermost):
            yield frame


def _may_run_user_code(innermost: FrameType | None) -> bool:
    frames = list(_walk_frames(innermost))
    packages = [str(frame.f_globals.get("__name__")).partition(".")[0] for frame in frames]
    entry_package = next((name for name in reversed(packages) if name != "threading"), "")
    if entry_package not in _INFRASTRUCTURE_PACKAGES:
        return True
    return any(is_user_code(frame.f_code) for frame in frames)
