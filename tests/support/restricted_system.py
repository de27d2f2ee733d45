"""Simulate a system that lacks some system calls. As a script, execute Python on that system."""

import ctypes
import errno
import os
import struct
import sys
from pathlib import Path

_BPF_LOAD = 0x20
_BPF_JUMP_IF_EQUAL = 0x15
_BPF_RETURN = 0x06
_SECCOMP_RET_ALLOW = 0x7FFF0000
_SECCOMP_RET_ERRNO = 0x50000
_RLIMIT_LOCKS = 10
# For each feature: the system call on x86-64 and on ARM64, its error, and its second argument.
FEATURES = {
    "landlock": (444, 444, errno.ENOSYS, None),
    "seccomp": (317, 277, errno.EINVAL, None),
    "fanotify": (300, 262, errno.EPERM, None),
    "sibling_memory": (310, 270, errno.EPERM, None),  # As with Yama's ptrace_scope at 1.
    "lock_limit": (302, 261, errno.EPERM, _RLIMIT_LOCKS),
}
GVISOR = ("landlock", "seccomp", "fanotify", "lock_limit")


def write_python_without(directory, *features):
    """Return the path of an interpreter that lacks `features`, as do the processes it starts."""
    script = directory / "restricted-python"
    command = f"'{sys.executable}' '{Path(__file__)}' {','.join(features)}"
    script.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
    script.chmod(0o755)
    return script


def refuse_features(features):
    """Install a seccomp filter under which the system calls of `features` fail."""
    program = []
    for x86_number, arm_number, error, argument in map(FEATURES.get, features):
        number = x86_number if os.uname().machine == "x86_64" else arm_number
        body = [(_BPF_RETURN, 0, 0, _SECCOMP_RET_ERRNO | error)]
        if argument is not None:
            body = [(_BPF_LOAD, 0, 0, 24), (_BPF_JUMP_IF_EQUAL, 0, 1, argument), *body]
        program += [(_BPF_LOAD, 0, 0, 0), (_BPF_JUMP_IF_EQUAL, 0, len(body), number), *body]
    program.append((_BPF_RETURN, 0, 0, _SECCOMP_RET_ALLOW))
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in program))
    header = (ctypes.c_size_t * 2)(len(program), ctypes.addressof(code))
    libc = ctypes.CDLL(None)
    zero = ctypes.c_ulong(0)
    assert libc.prctl(38, ctypes.c_ulong(1), zero, zero, zero) == 0  # PR_SET_NO_NEW_PRIVS
    assert libc.prctl(22, ctypes.c_ulong(2), header, zero, zero) == 0  # PR_SET_SECCOMP


if __name__ == "__main__":
    refuse_features(sys.argv[1].split(","))
    os.execv(sys.executable, [sys.executable, *sys.argv[2:]])
