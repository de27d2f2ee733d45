"""The restrictions that each process of the agent's applies to itself before it runs its program.

    launcher.py FILTER READ_ONLY_DIRECTORY WRITABLE_PATH... -- PROGRAM ARGV...

With no WRITABLE_PATH the process is not confined, and with an empty FILTER it is not recorded.
This script runs before every command of the agent's, so it imports almost nothing.
"""

import _signal  # type: ignore[import-not-found]
import _socket
import ctypes
import os
import sys

_SYS_MOUNT_SETATTR = 442
_SYS_LANDLOCK_CREATE_RULESET = 444
_SYS_LANDLOCK_ADD_RULE = 445
_SYS_LANDLOCK_RESTRICT_SELF = 446

_AT_FDCWD = -100
_MS_BIND = 0x1000
_MS_REC = 0x4000
_MS_SLAVE = 0x80000  # Mounts propagate into the namespace, but not out of it.
_MOUNT_ATTR_RDONLY = 1
_PR_SET_NO_NEW_PRIVS = 38

_LANDLOCK_QUERY_VERSION = 1
_LANDLOCK_PATH_BENEATH = 1
_LANDLOCK_WRITE_FILE = 1 << 1
_LANDLOCK_TRUNCATE = 1 << 14
_LANDLOCK_CHANGE_ENTRIES = 0b11_1111_1111 << 4  # From REMOVE_DIR to REFER.
_LANDLOCK_ALL_THREADS = 1 << 3
_LANDLOCK_VERSION_WITH_TRUNCATE = 3
_LANDLOCK_VERSION_WITH_ALL_THREADS = 8

_SECCOMP_SET_FILTER = 1
_SECCOMP_ALLOW_SPECULATION = 1 << 2
_SECCOMP_NEW_LISTENER = 1 << 3
_SECCOMP_WAIT_KILLABLE = 1 << 5
_BPF_INSTRUCTION_BYTES = 8

_CANNOT_EXECUTE_EXIT_CODE = 126

_libc = ctypes.CDLL(None, use_errno=True)


def get_landlock_version() -> int:
    """Return the version of Landlock's interface, or -1 if this Linux has none."""
    return _call_syscall(_SYS_LANDLOCK_CREATE_RULESET, None, 0, _LANDLOCK_QUERY_VERSION)


def confine_writes(writable_paths: list[str], read_only_directory: str = "") -> None:
    """Irreversibly restrict this thread and its descendants to writing beneath `writable_paths`.

    Linux 7.0 and later also restrict the other threads. `read_only_directory` is made read-only
    although it is beneath a writable path, which requires that the process has only one thread.
    """
    if read_only_directory:
        _mount_read_only(read_only_directory)
    version = get_landlock_version()
    file_access = _LANDLOCK_WRITE_FILE
    if version >= _LANDLOCK_VERSION_WITH_TRUNCATE:
        file_access |= _LANDLOCK_TRUNCATE
    directory_access = file_access | _LANDLOCK_CHANGE_ENTRIES
    attributes = directory_access.to_bytes(8, sys.byteorder)
    ruleset = _call_syscall(_SYS_LANDLOCK_CREATE_RULESET, attributes, len(attributes), 0)
    check_result(ruleset)
    for path in filter(os.path.exists, writable_paths):
        _add_rule(ruleset, path, directory_access if os.path.isdir(path) else file_access)
    _forbid_new_privileges()
    flags = _LANDLOCK_ALL_THREADS if version >= _LANDLOCK_VERSION_WITH_ALL_THREADS else 0
    check_result(_call_syscall(_SYS_LANDLOCK_RESTRICT_SELF, ruleset, flags))
    os.close(ruleset)


def report_writes(filter_argument: str) -> None:
    """Report each later write of this thread and its descendants to the recorder."""
    socket_name = filter_argument.partition(":")[0]
    connection = _socket.socket(_socket.AF_UNIX)
    try:
        connection.connect(f"\0{socket_name}")
        listener = install_filter(filter_argument)
        rights = (_socket.SOL_SOCKET, _socket.SCM_RIGHTS, bytes(ctypes.c_int(listener)))
        connection.sendmsg([b'["listen"]\n'], [rights] if listener >= 0 else [])
        if listener >= 0:
            os.close(listener)
    except ConnectionRefusedError:
        pass  # The recorder has exited, so the kernel already knows that writes are missed.
    finally:
        connection.close()


def install_filter(filter_argument: str) -> int:
    """Install the seccomp filter, and return its listener's descriptor or -1 if Linux refuses."""
    _, syscall_text, code_hex = filter_argument.split(":")
    syscall_number = int(syscall_text)
    code = bytes.fromhex(code_hex)
    instructions = ctypes.create_string_buffer(code, len(code))
    instruction_count = len(code) // _BPF_INSTRUCTION_BYTES
    program = (ctypes.c_size_t * 2)(instruction_count, ctypes.addressof(instructions))
    _forbid_new_privileges()
    flags = _SECCOMP_NEW_LISTENER | _SECCOMP_ALLOW_SPECULATION
    listener = _call_syscall(
        syscall_number, _SECCOMP_SET_FILTER, flags | _SECCOMP_WAIT_KILLABLE, program
    )
    if listener < 0:  # Linux before 5.19 lacks `_SECCOMP_WAIT_KILLABLE`.
        listener = _call_syscall(syscall_number, _SECCOMP_SET_FILTER, flags, program)
    return listener


def check_result(result: int) -> int:
    """Return the `result` of a C function, or raise `OSError` from `errno` if it is negative."""
    if result < 0:
        error_number = ctypes.get_errno()
        raise OSError(error_number, os.strerror(error_number))
    return result


def _add_rule(ruleset: int, path: str, access: int) -> None:
    descriptor = os.open(path, os.O_PATH)
    rule = access.to_bytes(8, sys.byteorder) + descriptor.to_bytes(4, sys.byteorder)
    check_result(_call_syscall(_SYS_LANDLOCK_ADD_RULE, ruleset, _LANDLOCK_PATH_BENEATH, rule, 0))
    os.close(descriptor)


def _forbid_new_privileges() -> None:
    _libc.prctl(_PR_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0)))


def _mount_read_only(directory: str) -> None:
    """Make `directory` read-only in a new mount namespace."""
    path = os.fsencode(directory)
    _enter_mount_namespace()
    check_result(_libc.mount(None, b"/", None, _MS_REC | _MS_SLAVE, None))
    check_result(_libc.mount(path, path, None, _MS_BIND | _MS_REC, None))
    attributes = (ctypes.c_uint64 * 4)(_MOUNT_ATTR_RDONLY, 0, 0, 0)
    size = ctypes.sizeof(attributes)
    check_result(_call_syscall(_SYS_MOUNT_SETATTR, _AT_FDCWD, path, 0, attributes, size))


def _enter_mount_namespace() -> None:
    user_id = os.geteuid()
    group_id = os.getegid()
    try:
        os.unshare(os.CLONE_NEWNS)
    except OSError:  # An unprivileged process needs a user namespace as well.
        os.unshare(os.CLONE_NEWNS | os.CLONE_NEWUSER)
        _write_proc_file("setgroups", "deny")
        _write_proc_file("uid_map", f"{user_id} {user_id} 1")
        _write_proc_file("gid_map", f"{group_id} {group_id} 1")


def _write_proc_file(name: str, text: str) -> None:
    with open(f"/proc/self/{name}", "w") as file:
        file.write(text)


def _call_syscall(*arguments: object) -> int:
    c_arguments = [ctypes.c_long(value) if type(value) is int else value for value in arguments]
    return int(_libc.syscall(*c_arguments))


def _read_initial_environment() -> dict[bytes, bytes]:
    """Return the environment as it was before Python's startup changed the locale variables."""
    with open("/proc/self/environ", "rb") as file:
        entries = [entry.partition(b"=") for entry in file.read().split(b"\0")]
    return {name: value for name, _, value in entries if name}


def main(filter_argument: str, read_only_directory: str, *arguments: str) -> None:
    separator_index = arguments.index("--")
    writable_paths = list(arguments[:separator_index])
    program, *argv = arguments[separator_index + 1 :]
    environment = _read_initial_environment()
    # Python's startup ignores these signals, and `program` would inherit that.
    for signal_number in (_signal.SIGPIPE, _signal.SIGXFSZ):
        _signal.signal(signal_number, _signal.SIG_DFL)
    try:
        if writable_paths:
            confine_writes(writable_paths, read_only_directory)
        if filter_argument:
            report_writes(filter_argument)
        os.execve(program, argv, environment)
    except OSError as error:
        print(f"Could not start {program} in the sandbox: {error}", file=sys.stderr)
        sys.exit(_CANNOT_EXECUTE_EXIT_CODE)


if __name__ == "__main__":
    main(*sys.argv[1:])
