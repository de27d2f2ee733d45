"""Directories that the sandbox does not permit writes to, and detection of Landlock."""

import ctypes
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

# Read at import: the tests' own HOME is a temporary directory, which the sandbox leaves writable.
_REAL_HOME = Path.home()
_SYS_LANDLOCK_CREATE_RULESET = 444
_LANDLOCK_CREATE_RULESET_VERSION = 1


def _query_landlock_version():
    """Ask Linux directly, so that a defect in the sandbox cannot skip the sandbox's tests."""
    if sys.platform != "linux":
        return 0
    libc = ctypes.CDLL(None)
    return libc.syscall(_SYS_LANDLOCK_CREATE_RULESET, None, 0, _LANDLOCK_CREATE_RULESET_VERSION)


requires_landlock = pytest.mark.skipif(
    _query_landlock_version() < 2, reason="this system has no Landlock"
)


@contextmanager
def create_external_directory():
    """Yield a new directory outside every path that the sandbox permits by default."""
    with tempfile.TemporaryDirectory(dir=_REAL_HOME, prefix="wad-test-") as name:
        yield Path(name)


def read_directory(directory):
    """Return the content of each file in `directory`, by name."""
    return {path.name: path.read_bytes() for path in directory.iterdir()}
