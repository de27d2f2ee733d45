"""The seccomp filter that reports a process's writes, and the decoding of its notifications."""

import ctypes
import fcntl
import os
import struct
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Literal, NamedTuple

OperationKind = Literal["open", "create", "remove", "rename", "attribute"]
ReadMemory = Callable[[int, int], bytes]
"""Takes an address and a size, and returns those bytes of the notifying process."""

WRITE_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC


class Operation(NamedTuple):
    """A write that is about to happen. `paths` are real paths; a rename has two."""

    kind: OperationKind
    paths: tuple[str, ...]


class SeccompNotification(NamedTuple):
    """One system call that is blocked until `continue_syscall`."""

    id: int
    thread_id: int
    number: int
    arguments: tuple[int, ...]


class _Syscall(NamedTuple):
    """A system call that writes, with its number on each machine.

    `path_arguments` has the indexes of the descriptor and the name for each affected path.
    """

    x86_64: int
    aarch64: int | None
    kind: OperationKind
    path_arguments: tuple[tuple[int | None, int | None], ...]
    flags_argument: int | None = None


_SYSCALLS = {
    "openat": _Syscall(257, 56, "open", ((0, 1),), flags_argument=2),
    "open": _Syscall(2, None, "open", ((None, 0),), flags_argument=1),
    "openat2": _Syscall(437, 437, "open", ((0, 1),)),
    "creat": _Syscall(85, None, "open", ((None, 0),)),
    "mkdir": _Syscall(83, None, "create", ((None, 0),)),
    "mkdirat": _Syscall(258, 34, "create", ((0, 1),)),
    "mknod": _Syscall(133, None, "create", ((None, 0),)),
    "mknodat": _Syscall(259, 33, "create", ((0, 1),)),
    "link": _Syscall(86, None, "create", ((None, 1),)),
    "linkat": _Syscall(265, 37, "create", ((2, 3),)),
    "symlink": _Syscall(88, None, "create", ((None, 1),)),
    "symlinkat": _Syscall(266, 36, "create", ((1, 2),)),
    "unlink": _Syscall(87, None, "remove", ((None, 0),)),
    "unlinkat": _Syscall(263, 35, "remove", ((0, 1),)),
    "rmdir": _Syscall(84, None, "remove", ((None, 0),)),
    "rename": _Syscall(82, None, "rename", ((None, 0), (None, 1))),
    "renameat": _Syscall(264, 38, "rename", ((0, 1), (2, 3))),
    "renameat2": _Syscall(316, 276, "rename", ((0, 1), (2, 3))),
    "truncate": _Syscall(76, 45, "attribute", ((None, 0),)),
    "chmod": _Syscall(90, None, "attribute", ((None, 0),)),
    "fchmod": _Syscall(91, 52, "attribute", ((0, None),)),
    "fchmodat": _Syscall(268, 53, "attribute", ((0, 1),)),
    "fchmodat2": _Syscall(452, 452, "attribute", ((0, 1),)),
    "utime": _Syscall(132, None, "attribute", ((None, 0),)),
    "utimes": _Syscall(235, None, "attribute", ((None, 0),)),
    "utimensat": _Syscall(280, 88, "attribute", ((0, 1),)),
}
# For each machine: its AUDIT_ARCH value, and the number of the `seccomp` system call.
_ARCHITECTURES = {"x86_64": (0xC000003E, 317), "aarch64": (0xC00000B7, 277)}
_MACHINE = os.uname().machine
_SYSCALLS_BY_NUMBER: dict[int, _Syscall] = {
    number: syscall
    for syscall in _SYSCALLS.values()
    if (number := getattr(syscall, _MACHINE, None)) is not None
}

_BPF_LOAD = 0x20
_BPF_JUMP_IF_EQUAL = 0x15
_BPF_JUMP_IF_SET = 0x45
_BPF_RETURN = 0x06
_NUMBER_OFFSET = 0
_ARCHITECTURE_OFFSET = 4
_ARGUMENTS_OFFSET = 16
_RET_ALLOW = 0x7FFF0000
_RET_USER_NOTIF = 0x7FC00000

_IOCTL_RECV = 0xC0502100
_IOCTL_SEND = 0xC0182101
_IOCTL_SET_FLAGS = 0x40082104
_FLAG_CONTINUE = 1
_FLAG_SYNC_WAKE_UP = 1
_NOTIFICATION = struct.Struct("QI4xi12x6Q")
_RESPONSE = struct.Struct("QqiI")

_AT_FDCWD = -100
_AT_SYMLINK_NOFOLLOW = 0x100
_PAGE_BYTES = 4096
_realpath = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_char_p, ctypes.c_char_p)(
    ("realpath", ctypes.CDLL(None))
)


@cache
def build_filter_argument(socket_name: str) -> str:
    """Return the argument for `launcher.report_writes`, or "" on an unknown machine."""
    if _MACHINE not in _ARCHITECTURES:
        return ""
    architecture, seccomp_number = _ARCHITECTURES[_MACHINE]
    allow = (_BPF_RETURN, 0, 0, _RET_ALLOW)
    notify = (_BPF_RETURN, 0, 0, _RET_USER_NOTIF)
    program = [
        (_BPF_LOAD, 0, 0, _ARCHITECTURE_OFFSET),
        (_BPF_JUMP_IF_EQUAL, 1, 0, architecture),
        allow,
        (_BPF_LOAD, 0, 0, _NUMBER_OFFSET),
    ]
    for number, syscall in _SYSCALLS_BY_NUMBER.items():
        body = [notify]
        if syscall.flags_argument is not None:
            load_flags = (_BPF_LOAD, 0, 0, _ARGUMENTS_OFFSET + 8 * syscall.flags_argument)
            body = [load_flags, (_BPF_JUMP_IF_SET, 0, 1, WRITE_FLAGS), notify, allow]
        program += [(_BPF_JUMP_IF_EQUAL, 0, len(body), number), *body]
    code = b"".join(struct.pack("HBBI", *instruction) for instruction in [*program, allow])
    return f"{socket_name}:{seccomp_number}:{code.hex()}"


def enable_fast_wake_up(listener: int) -> None:
    """Have Linux 6.6 and later switch to the listener on the notifying process's own core."""
    with suppress(OSError):  # Earlier versions lack this ioctl.
        fcntl.ioctl(listener, _IOCTL_SET_FLAGS, _FLAG_SYNC_WAKE_UP)


def receive_notification(listener: int) -> SeccompNotification:
    """Return the next notification. Raise `FileNotFoundError` if a signal has cancelled it."""
    buffer = bytearray(_NOTIFICATION.size)
    fcntl.ioctl(listener, _IOCTL_RECV, buffer)
    notification_id, thread_id, number, *arguments = _NOTIFICATION.unpack(buffer)
    return SeccompNotification(notification_id, thread_id, number, tuple(arguments))


def continue_syscall(listener: int, notification: SeccompNotification) -> None:
    with suppress(FileNotFoundError):  # The process was killed meanwhile.
        fcntl.ioctl(listener, _IOCTL_SEND, _RESPONSE.pack(notification.id, 0, 0, _FLAG_CONTINUE))


def decode_operation(
    notification: SeccompNotification, read_memory: ReadMemory
) -> Operation | None:
    """Return the write that `notification` announces, or None if it only reads."""
    syscall = _SYSCALLS_BY_NUMBER[notification.number]
    arguments = notification.arguments
    follows_link = syscall.kind in ("open", "attribute")
    if syscall is _SYSCALLS["openat2"]:  # A filter cannot read its flags, which are in a struct.
        [flags] = struct.unpack("Q", read_memory(arguments[2], 8))
        if not flags & WRITE_FLAGS:
            return None
    elif syscall in (_SYSCALLS["utimensat"], _SYSCALLS["fchmodat2"]):
        follows_link = not arguments[3] & _AT_SYMLINK_NOFOLLOW
    paths = []
    for descriptor_index, name_index in syscall.path_arguments:
        address = 0 if name_index is None else arguments[name_index]
        path = _read_string(address, read_memory) if address else ""
        if not path.startswith("/"):
            descriptor = _AT_FDCWD if descriptor_index is None else arguments[descriptor_index]
            path = f"{_get_descriptor_path(notification.thread_id, descriptor)}/{path}"
        paths.append(resolve_path(path, follows_link))
    return Operation(syscall.kind, tuple(paths))


def resolve_path(path: str, follows_link: bool) -> str:
    """Return the real path. Unless `follows_link`, a link in the last component is not followed."""
    parent, _, name = path.rstrip("/").rpartition("/")
    if not parent:
        parent = "/" if path.startswith("/") else "."
    directory = os.fsencode(parent)
    buffer = ctypes.create_string_buffer(_PAGE_BYTES)
    # The C function takes a fifth of the time of `os.path.realpath`, but needs an existing path.
    if name not in ("", ".", "..") and _realpath(directory, buffer):
        real_path = f"{os.fsdecode(buffer.value).rstrip('/')}/{name}"
        if not (follows_link and os.path.islink(real_path)):  # noqa: PTH114
            return real_path
    return os.path.realpath(path)


def _get_descriptor_path(thread_id: int, argument: int) -> str:
    descriptor = ctypes.c_int(argument).value
    link = "cwd" if descriptor == _AT_FDCWD else f"fd/{descriptor}"
    return os.readlink(f"/proc/{thread_id}/{link}")  # noqa: PTH115 (a hot path)


def _read_string(address: int, read_memory: ReadMemory) -> str:
    """Read at most two pages, one at a time, since the second may not be mapped."""
    size = _PAGE_BYTES - address % _PAGE_BYTES
    data = read_memory(address, size)
    if b"\0" not in data:
        data += read_memory(address + size, _PAGE_BYTES)
    return os.fsdecode(data.partition(b"\0")[0])
