"""Reading the path arguments of a blocked system call from the memory of its process."""

import ctypes
import errno
import os
from contextlib import suppress

from wad_magic.processes.launcher import check_result

_MAX_DESCRIPTOR_COUNT = 64


class MemoryAccessError(Exception):
    """Only a descriptor of `/proc/PID/mem` from an ancestor of the process can give access."""


class ProcessMemory:
    """Reads directly where Linux permits it, and otherwise through the descriptors it is given.

    With Yama's `ptrace_scope` at 1, as on Ubuntu, only an ancestor may open a process's memory.
    """

    def __init__(self) -> None:
        self._libc = ctypes.CDLL(None, use_errno=True)
        self._descriptors: dict[int, int] = {}

    def add_descriptor(self, thread_id: int, descriptor: int) -> None:
        """Take ownership of `descriptor`, which is the open `/proc/PID/mem` of `thread_id`."""
        self._drop_descriptor(thread_id)
        if len(self._descriptors) >= _MAX_DESCRIPTOR_COUNT:
            self._drop_descriptor(next(iter(self._descriptors)))
        self._descriptors[thread_id] = descriptor

    def read_bytes(self, thread_id: int, address: int, size: int) -> bytes:
        """Return `size` bytes at `address`, or raise `MemoryAccessError` if Linux denies it."""
        if thread_id in self._descriptors:
            with suppress(OSError):
                if data := os.pread(self._descriptors[thread_id], size, address):
                    return data
            self._drop_descriptor(thread_id)  # The process has executed another program.
        buffer = ctypes.create_string_buffer(size)
        local_vector = (ctypes.c_size_t * 2)(ctypes.addressof(buffer), size)
        remote_vector = (ctypes.c_size_t * 2)(address, size)
        count = ctypes.c_ulong(1)
        flags = ctypes.c_ulong(0)
        result = self._libc.process_vm_readv(
            thread_id, local_vector, count, remote_vector, count, flags
        )
        if result < 0 and ctypes.get_errno() in (errno.EPERM, errno.ENOSYS):
            raise MemoryAccessError
        check_result(result)
        return buffer.raw

    def _drop_descriptor(self, thread_id: int) -> None:
        if thread_id in self._descriptors:
            os.close(self._descriptors.pop(thread_id))
