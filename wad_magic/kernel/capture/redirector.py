"""Redirecting the output that the agent causes, and none of the user's, to its tool result."""

import asyncio
import ctypes
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from IPython.core.interactiveshell import InteractiveShell

from wad_magic.attribution import context
from wad_magic.environment.tool_result import ToolResult
from wad_magic.kernel.capture.display_collector import DisplayCollector, format_value
from wad_magic.patches.output import OutputPatches
from wad_magic.util.pipe_reader import PipeReader

_STREAM_NAMES = ("stdout", "stderr")
_OUTPUT_DESCRIPTORS = (1, 2)


class OutputRedirector:
    """Routes streams, file descriptors and displays by the author of the output."""

    def __init__(self, shell: InteractiveShell) -> None:
        self.collector = DisplayCollector()
        self.patches = OutputPatches(shell)
        self._kernel_pid = os.getpid()
        self._agent_streams: dict[str, Any] = {}  # What the agent assigned to `sys.stdout`, etc.
        self._user_descriptors: tuple[int, ...] = ()  # Copies of 1 and 2 while they are redirected.
        self._pipe_reader: PipeReader | None = None
        self._pipe_descriptor = -1  # The write end.
        self._libc = ctypes.CDLL(None)
        os.register_at_fork(after_in_child=self._redirect_forked_child)

    @contextmanager
    def collect_output(self, tool_result: ToolResult) -> Iterator[None]:
        """Collect output in `tool_result`. Enter this on the run's thread, around a call."""
        if self._pipe_reader is None:
            read_descriptor, self._pipe_descriptor = os.pipe()
            self._pipe_reader = PipeReader(read_descriptor, self.collector.write_text)
        self.collector.attach_result(tool_result)
        try:
            yield
        finally:
            self._pipe_reader.drain_pipe()
            self.collector.detach_result()

    @contextmanager
    def redirect_output(self) -> Iterator[None]:
        """Redirect descriptors 1 and 2. Enter this on the main thread, around the agent's code."""
        self.refresh_routes()
        with ExitStack() as stack:
            self._flush_buffers()
            user_descriptors = (os.dup(1), os.dup(2))
            for descriptor, copy in zip(_OUTPUT_DESCRIPTORS, user_descriptors, strict=True):
                stack.callback(os.close, copy)
                stack.callback(os.dup2, copy, descriptor)
            self._user_descriptors = user_descriptors
            stack.callback(setattr, self, "_user_descriptors", ())
            for descriptor in _OUTPUT_DESCRIPTORS:
                os.dup2(self._pipe_descriptor, descriptor)
            stack.callback(self._flush_buffers)
            for name in _STREAM_NAMES:
                stack.enter_context(self._use_agent_stream(name))
            yield

    def refresh_routes(self) -> None:
        """Install the missing output patches, once the agent has made a Python call.

        Call this after each cell too, because IPython then resets the streams' `write` methods.
        """
        if self._pipe_reader is None:
            return
        self.patches.patch_streams(self._write_text)
        self.patches.patch_display(self._publish_bundle, self._clear_output, format_value)
        self.patches.patch_bokeh(_get_temporary_chart_path)

    def remove_routes(self) -> None:
        """Remove the output patches now, and again after the current cell.

        When the cell ends, IPython reinstates the `write` methods that it found at the start.
        """
        self.patches.remove_patches()
        with suppress(RuntimeError):  # A terminal has no running event loop.
            asyncio.get_running_loop().call_soon(self.patches.remove_patches)

    def get_child_descriptors(self) -> tuple[int, ...]:
        """Return stdout and stderr for a process that starts now, or () if it inherits them."""
        if self._pipe_reader and context.is_agent():
            return (self._pipe_descriptor, self._pipe_descriptor)
        return self._user_descriptors

    async def close_pipe(self) -> None:
        pipe_reader = self._pipe_reader
        self._pipe_reader = None
        if pipe_reader:
            pipe_reader.close()
            os.close(self._pipe_descriptor)

    @contextmanager
    def _use_agent_stream(self, name: str) -> Iterator[None]:
        """Make the agent's assignment to the stream `name` of `sys` apply to its calls only."""
        user_stream = getattr(sys, name)
        agent_stream = self._agent_streams.pop(name, None)
        if agent_stream is not None and not getattr(agent_stream, "closed", False):
            setattr(sys, name, agent_stream)
        try:
            yield
        finally:
            final_stream = getattr(sys, name)
            if final_stream is not user_stream:
                self._agent_streams[name] = final_stream
                setattr(sys, name, user_stream)

    def _redirect_forked_child(self) -> None:
        is_session_leader = os.getsid(0) == os.getpid()
        if not is_session_leader:  # A child of `forkpty` is one, and already has its own terminal.
            for target, descriptor in enumerate(self.get_child_descriptors(), 1):
                os.dup2(descriptor, target)
        self._user_descriptors = ()
        self._pipe_reader = None

    def _write_text(self, _original: object, text: str) -> int:
        if os.getpid() == self._kernel_pid:
            # The concatenation raises `TypeError` for bytes, as a text stream would.
            self.collector.write_text(text + "")
        else:  # A forked child has only a copy of the collector.
            os.write(1, text.encode(errors="replace"))
        return len(text)

    def _publish_bundle(self, _original: object, *args: Any, **kwargs: Any) -> None:
        self.collector.publish_bundle(*args, **kwargs)

    def _clear_output(self, _original: object, wait: bool = False) -> None:
        self.collector.clear_output(wait)

    def _flush_buffers(self) -> None:
        """Flush what C and Python have buffered for descriptors 1 and 2."""
        self._libc.fflush(None)
        for stream in filter(None, (sys.__stdout__, sys.__stderr__)):
            with suppress(ValueError, OSError):  # The stream may be closed or broken.
                stream.flush()


def _get_temporary_chart_path(_original: object, extension: str) -> str:
    """Return a path for an unnamed chart, which bokeh would name after the kernel's launcher."""
    return f"{tempfile.gettempdir()}/wad-chart-{os.getpid()}.{extension}"
