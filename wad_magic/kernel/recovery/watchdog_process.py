"""A small process that waits for the kernel to die, and has the next kernel resume the run.

It stays in the kernel's process group until then. A deliberate restart or shutdown ends that
group, even if the kernel is too busy to answer, so only a crash leaves the watchdog alive.
"""

import os
import signal
import sys
from contextlib import suppress
from pathlib import Path
from queue import Empty

lazy from jupyter_client.blocking.client import BlockingKernelClient

_RESTART_TIMEOUT_SECONDS = 120
_RECOVERY_CODE = (
    "get_ipython().extension_manager.load_extension('wad_magic');"
    "get_ipython().meta['wad_magic'].recover_run({!r})"
)


def main(connection_file: Path) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    recovery = ""
    for line in sys.stdin:  # The pipe closes when the kernel dies.
        recovery = line
    os.setsid()
    signal.alarm(_RESTART_TIMEOUT_SECONDS)

    while connection_file.exists():  # A launcher that restarts nothing removes it.
        client = BlockingKernelClient()
        # These mean that the new kernel is not ready yet.
        with suppress(Empty, TimeoutError, ValueError, OSError):
            client.load_connection_file(str(connection_file))
            client.start_channels(iopub=False, stdin=False, hb=False, control=False)
            # Only a signed answer proves that the port is the new kernel's, and may get secrets.
            client.kernel_info(reply=True, timeout=2)
            client.execute(
                _RECOVERY_CODE.format(recovery), silent=True, stop_on_error=False, reply=True
            )
            return
        client.stop_channels()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
