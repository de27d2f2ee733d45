"""Synchronization between a test and the processes that it starts."""

import time

# A shell command that creates the file `began`, then blocks until the test creates the file `go`.
BLOCK_UNTIL_GO = "touch began; until [ -e go ]; do sleep 0.02; done"
_POLL_INTERVAL_SECONDS = 0.02


def wait_until(condition, timeout=30):
    """Poll `condition` and return its first truthy result. Fail after `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"condition is still false after {timeout} seconds"
        time.sleep(_POLL_INTERVAL_SECONDS)
    return result
