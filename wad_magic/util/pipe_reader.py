"""Reading text from a pipe on the running event loop."""

import asyncio
import codecs
import os
from collections.abc import Callable

_MAX_READ_BYTES = 1 << 20  # At least a pipe's capacity, so that one read empties it.


class PipeReader:
    """Passes the text from the pipe `descriptor` to `sink`, on the running event loop."""

    def __init__(self, descriptor: int, sink: Callable[[str], object]) -> None:
        self._descriptor = descriptor
        self._sink = sink
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._loop = asyncio.get_running_loop()
        os.set_blocking(descriptor, False)
        self._loop.add_reader(descriptor, self.drain_pipe)

    def drain_pipe(self) -> None:
        """Pass the text that is in the pipe to `sink`, without blocking."""
        try:
            data = os.read(self._descriptor, _MAX_READ_BYTES)
        except BlockingIOError:  # The pipe is empty.
            return
        self._sink(self._decoder.decode(data))

    def close(self) -> None:
        self._loop.remove_reader(self._descriptor)
        os.close(self._descriptor)
