"""Kernel crashes, and the restart that a Jupyter server performs after one."""

import os
import time
from contextlib import suppress

from tests.support.processes import find_processes
from tests.support.waiting import wait_until
from wad_magic.testing import python

# A scripted reply whose tool call causes a segmentation fault in the kernel.
CRASH_CODE = python("import ctypes; ctypes.string_at(0)")
# A Jupyter server polls its kernels every three seconds, so it does not restart one immediately.
RESTART_DELAY_SECONDS = 0.1


def wait_for_crash(kernel):
    """Wait until the process of `kernel` has exited, and its watchdog has noticed that.

    A restart kills the kernel's process group. The watchdog leaves that group well within a
    Jupyter server's polling interval, but on a loaded machine not within a shorter fixed delay.
    """
    wait_until(lambda: not kernel.manager.is_alive())
    time.sleep(RESTART_DELAY_SECONDS)
    wait_until(lambda: not _has_watchdog(process_group=kernel.pid))


def _has_watchdog(process_group):
    for process in find_processes("watchdog_process.py"):
        with suppress(ProcessLookupError):
            if os.getpgid(process.pid) == process_group:
                return True
    return False


def restart_after_crash(kernel):
    """Wait for the process of `kernel` to exit, then restart it as a Jupyter server does."""
    wait_for_crash(kernel)
    kernel.restart(now=True)
