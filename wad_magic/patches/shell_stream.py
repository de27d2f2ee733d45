"""Replacing the callback that receives ipykernel's shell messages."""

import sys
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def patch_shell_stream(
    kernel: Any, receive_frames: Callable[[list[Any]], Awaitable[None]]
) -> Iterator[None]:
    """Deliver each shell message to `receive_frames`, on the channel thread of `kernel`.

    The stream is not thread-safe, so that thread makes both changes, slightly later.
    """
    thread = kernel.shell_channel_thread
    set_receiver = kernel.shell_stream.on_recv
    thread.io_loop.add_callback(set_receiver, receive_frames, copy=False)
    try:
        yield
    finally:
        if not sys.is_finalizing() and thread.is_alive():
            thread.io_loop.add_callback(set_receiver, kernel.shell_channel_thread_main, copy=False)
