"""fanotify without privilege, which says whether this process or another one made each change."""

import ctypes
import os
import struct
from collections.abc import Iterator
from typing import NamedTuple

from wad_magic.processes.launcher import check_result

_REPORT_DIRECTORY_AND_NAME = 0xC00
_CLOEXEC = 0x1
_NONBLOCK = 0x2
_MARK_ADD = 0x1

_MODIFY = 0x2
_ATTRIB = 0x4
_MOVED_FROM = 0x40
_MOVED_TO = 0x80
_CREATE = 0x100
_DELETE = 0x200
_OVERFLOW = 0x4000
_EVENT_ON_CHILD = 0x08000000
_ON_DIRECTORY = 0x40000000
_ENTRY_REMOVED = _DELETE | _MOVED_FROM
_ENTRY_CHANGED = _CREATE | _MOVED_TO | _ENTRY_REMOVED
_WATCH_MASK = _MODIFY | _ATTRIB | _ENTRY_CHANGED | _EVENT_ON_CHILD | _ON_DIRECTORY

_AT_FDCWD = -100
_AT_HANDLE_FID = 0x200
_MAX_HANDLE_BYTES = 128
_READ_BUFFER_BYTES = 1 << 16
# The length, mask and pid of an event. Its directory's handle follows, and then its name.
_EVENT_HEADER = struct.Struct("I4xQ4xi")
_HANDLE_OFFSET = 36
_HANDLE_HEADER = struct.Struct("I4x")


class FanotifyEvent(NamedTuple):
    """A change to the entry at the real path `path`."""

    path: str
    is_own: bool  # This process made it.
    is_directory_entry: bool  # A directory was created, deleted or renamed there.


class Fanotify:
    """A fanotify group. Creating one raises `OSError` where it is refused, as in Docker."""

    def __init__(self) -> None:
        self.has_overflowed = False
        self._libc = ctypes.CDLL(None, use_errno=True)
        init_flags = _REPORT_DIRECTORY_AND_NAME | _CLOEXEC | _NONBLOCK
        self._descriptor = check_result(self._libc.fanotify_init(init_flags, os.O_RDONLY))
        self._directories_by_handle: dict[bytes, str] = {}
        self._watched_directories: set[str] = set()

    def watch_directory(self, directory: str) -> None:
        if directory in self._watched_directories:
            return
        path = os.fsencode(directory)
        mask = ctypes.c_uint64(_WATCH_MASK)
        check_result(self._libc.fanotify_mark(self._descriptor, _MARK_ADD, mask, _AT_FDCWD, path))
        self._directories_by_handle[self._get_handle(path)] = directory
        self._watched_directories.add(directory)

    def clear_directory_cache(self) -> None:
        """Make `watch_directory` resolve each path again, since directories may have moved."""
        self._watched_directories.clear()

    def read_events(self) -> Iterator[FanotifyEvent]:
        """Yield the queued events. Set `has_overflowed` if Linux has dropped some."""
        own_pid = os.getpid()
        while data := self._read_bytes():
            offset = 0
            while offset < len(data):
                length, mask, writer_pid = _EVENT_HEADER.unpack_from(data, offset)
                handle_and_name = data[offset + _HANDLE_OFFSET : offset + length]
                offset += length
                is_directory_entry = bool(mask & _ON_DIRECTORY and mask & _ENTRY_CHANGED)
                if mask & _OVERFLOW or (mask & _ON_DIRECTORY and mask & _ENTRY_REMOVED):
                    self.clear_directory_cache()
                if mask & _OVERFLOW:
                    self.has_overflowed = True
                elif path := self._decode_path(handle_and_name):
                    yield FanotifyEvent(path, writer_pid == own_pid, is_directory_entry)

    def close(self) -> None:
        os.close(self._descriptor)

    def _read_bytes(self) -> bytes:
        try:
            return os.read(self._descriptor, _READ_BUFFER_BYTES)
        except BlockingIOError:
            return b""

    def _decode_path(self, handle_and_name: bytes) -> str:
        handle = _slice_handle(handle_and_name)
        name = os.fsdecode(handle_and_name[len(handle) :].partition(b"\0")[0])
        directory = self._directories_by_handle.get(handle, "")
        return f"{directory}/{name}" if directory and name != "." else directory

    def _get_handle(self, path: bytes) -> bytes:
        header = _HANDLE_HEADER.pack(_MAX_HANDLE_BYTES)
        handle = ctypes.create_string_buffer(header, len(header) + _MAX_HANDLE_BYTES)
        mount_id = ctypes.byref(ctypes.c_int())
        if self._libc.name_to_handle_at(_AT_FDCWD, path, handle, mount_id, _AT_HANDLE_FID):
            # Linux before 6.5 lacks that flag, and has only one kind of handle.
            check_result(self._libc.name_to_handle_at(_AT_FDCWD, path, handle, mount_id, 0))
        return _slice_handle(handle.raw)


def _slice_handle(data: bytes) -> bytes:
    [size] = _HANDLE_HEADER.unpack_from(data)
    return data[: _HANDLE_HEADER.size + size]
