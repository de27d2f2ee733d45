"""Confining and recording each process that the agent starts, by means of the launcher."""

import os
import subprocess
import sys
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from wad_magic.attribution import context
from wad_magic.processes import launcher
from wad_magic.sandbox.policy import WritePolicy

_PYTHON_PATH = os.path.realpath(sys.executable)
# From Linux 5.19. It permits renames across directories, which pip and git need.
_MIN_LANDLOCK_VERSION = 2


class _Confinement(NamedTuple):
    """The arguments of `launcher.confine_writes`. With no `writable_paths`, nothing is confined."""

    writable_paths: list[str]
    read_only_directory: str = ""


class ProcessConfiner:
    """Restricts the agent's child processes to the policy, and has their writes recorded."""

    def __init__(self, get_filter_argument: Callable[[], str]) -> None:
        self._get_filter_argument = get_filter_argument
        self._confinement = _build_confinement(None)

    def set_policy(self, policy: WritePolicy | None) -> None:
        self._confinement = _build_confinement(policy)

    def wrap_command(self, programs: Sequence[Any], argv: Sequence[Any], cwd: Any) -> list[bytes]:
        """Return the launcher's command for the first executable of `programs`.

        It is empty if the process is to start unchanged: it is the user's, nothing is restricted,
        or no program exists, so that the start fails in the usual way.
        """
        if not context.is_agent_command(argv):
            return []
        filter_argument = self._get_filter_argument()
        confinement = self._confinement
        if filter_argument or confinement.writable_paths:
            for program in programs:
                path = Path(os.fsdecode(cwd or "."), os.fsdecode(program))
                if os.access(path, os.X_OK) and path.is_file():
                    return _build_command(filter_argument, confinement, program, argv)
        return []

    def confine_current_process(self) -> None:
        """Restrict this process, which is a fork of the kernel."""
        writable_paths, read_only_directory = self._confinement
        if writable_paths:
            try:
                launcher.confine_writes(writable_paths, read_only_directory)
            except OSError:  # A library has started a thread, which prevents the read-only mount.
                launcher.confine_writes(writable_paths)
        if filter_argument := self._get_filter_argument():
            launcher.report_writes(filter_argument)


@cache
def explain_missing_enforcement() -> str:
    """Return what this system lacks to confine processes, or "" if it can confine them."""
    if sys.platform != "linux":
        return "it takes Linux"
    if launcher.get_landlock_version() >= _MIN_LANDLOCK_VERSION and _probe_launcher(""):
        return ""
    return "it takes Landlock, in Linux 5.19 or later"


@cache
def can_mount_read_only() -> bool:
    """Return whether the launcher can make a directory read-only, which needs a namespace."""
    return _probe_launcher(sys.prefix)


def restrict_command(
    policy: WritePolicy | None, filter_argument: str, argv: list[str]
) -> list[str]:
    """Return a command that confines and records itself and then executes `argv`."""
    confinement = _build_confinement(policy)
    if not (confinement.writable_paths or filter_argument):
        return argv
    command = _build_command(filter_argument, confinement, argv[0], argv)
    return list(map(os.fsdecode, command))


def _probe_launcher(read_only_directory: str) -> bool:
    """Return whether a confined process starts and exits successfully."""
    confinement = _Confinement(["/proc"], read_only_directory)
    command = _build_command("", confinement, _PYTHON_PATH, [_PYTHON_PATH, "-V"])
    try:
        return subprocess.run(command, capture_output=True, check=False).returncode == 0
    except OSError:
        return False


def _build_command(
    filter_argument: str, confinement: _Confinement, program: Any, argv: Sequence[Any]
) -> list[bytes]:
    """Return the command that runs `program` through the launcher."""
    options = [filter_argument, confinement.read_only_directory, *confinement.writable_paths]
    command: list[Any] = [_PYTHON_PATH, "-ISB", launcher.__file__, *options, "--", program, *argv]
    return list(map(os.fsencode, command))


def _build_confinement(policy: WritePolicy | None) -> _Confinement:
    """Return the part of `policy` that this system can enforce."""
    if policy is None or explain_missing_enforcement():
        return _Confinement([])
    if policy.needs_read_only_mount and can_mount_read_only():
        return _Confinement(list(policy.writable_paths), policy.state_home)
    return _Confinement(list(policy.writable_paths))
