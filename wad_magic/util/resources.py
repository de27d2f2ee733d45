"""The cores and memory that this process may use, within the limits of its container."""

import os
from contextlib import suppress
from pathlib import Path

import psutil

_CGROUP_DIRECTORY = Path("/sys/fs/cgroup")


def count_cores() -> int:
    """Return the number of usable cores, capped by the cgroup quota."""
    core_count = os.process_cpu_count() or 1
    # The file is missing without cgroup v2, and the quota is "max" if there is no limit.
    with suppress(OSError, ValueError):
        quota, period = map(int, (_CGROUP_DIRECTORY / "cpu.max").read_text().split())
        core_count = min(core_count, max(1, quota // period))
    return core_count


def measure_memory() -> tuple[int, int]:
    """Return `(total_bytes, available_bytes)`, capped by the cgroup limit."""
    system_memory = psutil.virtual_memory()
    total_bytes = system_memory.total
    available_bytes = system_memory.available
    # The files are missing without cgroup v2, and the limit is "max" if there is none.
    with suppress(OSError, ValueError, KeyError):
        total_bytes = min(total_bytes, int((_CGROUP_DIRECTORY / "memory.max").read_text()))
        stat_lines = (_CGROUP_DIRECTORY / "memory.stat").read_text().splitlines()
        used_bytes = int(dict(map(str.split, stat_lines))["anon"])
        available_bytes = min(available_bytes, max(0, total_bytes - used_bytes))
    return total_bytes, available_bytes
