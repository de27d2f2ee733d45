"""Handling shell messages on ipykernel's channel thread, before they queue for the main thread."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from IPython.core.interactiveshell import InteractiveShell

from wad_magic.kernel.ipykernel_adapter import get_kernel
from wad_magic.patches.shell_stream import patch_shell_stream
from wad_magic.util.loggers import get_logger

_WIDGET_CONTROL_TARGET = "jupyter.widget.control"
_INFO_REQUEST_TYPES = ("kernel_info_request", "comm_info_request")
_logger = get_logger(__name__)


class IncomingMessage:
    """A shell message with a valid signature, which can be answered on the channel thread."""

    def __init__(self, kernel: Any, frames: list[Any]) -> None:
        self._kernel = kernel
        self._identities, parts = kernel.session.feed_identities(frames, copy=False)
        # With content=False, this verifies the signature without recording it as used, so the
        # kernel can still accept the message.
        self._message = kernel.session.deserialize(parts, content=False, copy=False)
        self.content = kernel.session.unpack(self._message["content"])
        self._message["content"] = self.content
        self.message_type = self._message["msg_type"]
        self.is_answered = False

    @property
    def is_page_load_request(self) -> bool:
        """Whether this is a request that a page needs answered before it can show a widget."""
        comm = self._kernel.comm_manager.comms.get(self.content.get("comm_id"))
        target_name = comm.target_name if comm else self.content.get("target_name")
        if self._message["header"].get("subshell_id") is not None:
            return False
        return self.message_type in _INFO_REQUEST_TYPES or target_name == _WIDGET_CONTROL_TARGET

    async def reply_with_kernel_handler(self) -> None:
        """Answer with the handler that the kernel would have run on the main thread."""
        kernel = self._kernel
        with self._publish_busy_status():
            kernel.set_parent(self._identities, self._message, channel="shell")
            handler = kernel.shell_handlers[self.message_type]
            awaitable = handler(kernel.shell_stream, self._identities, self._message)
            if awaitable is not None:
                await awaitable

    def reply_as_cell(self, text: str, is_error: bool) -> None:
        """Answer an execute request like a cell that printed `text`, or failed with it."""
        kernel = self._kernel
        send = kernel.session.send
        with self._publish_busy_status():
            stream = {"name": "stderr" if is_error else "stdout", "text": f"{text}\n"}
            send(kernel.iopub_socket, "stream", stream, self._message, kernel._topic("stream"))
            reply: dict[str, object]
            if is_error:
                reply = {"status": "error", "ename": "UsageError", "evalue": text, "traceback": []}
            else:
                reply = {"status": "ok", "payload": [], "user_expressions": {}}
            reply["execution_count"] = kernel.execution_count
            send(kernel.shell_stream, "execute_reply", reply, self._message, self._identities)

    @contextmanager
    def _publish_busy_status(self) -> Iterator[None]:
        """Mark the message as answered, and enclose the reply in busy and idle statuses."""
        self.is_answered = True
        self._kernel._publish_status("busy", "shell", self._message)
        try:
            yield
        finally:
            self._kernel._publish_status("idle", "shell", self._message)


def intercept_messages(
    shell: InteractiveShell, on_message: Callable[[IncomingMessage], Awaitable[None]]
) -> AbstractContextManager[None]:
    """Pass each shell message to `on_message`, and then to the kernel unless it was answered."""
    kernel = get_kernel(shell)
    if getattr(kernel, "shell_channel_thread", None) is None:  # A terminal or ipyparallel engine.
        return nullcontext()

    async def receive_frames(frames: list[Any]) -> None:
        message = None
        try:
            message = IncomingMessage(kernel, frames)
            await on_message(message)
        except Exception:  # The kernel itself reports an invalid message or command.
            _logger.debug("Could not handle a message on the channel thread", exc_info=True)
        if not (message and message.is_answered):
            await kernel.shell_channel_thread_main(frames)

    return patch_shell_stream(kernel, receive_frames)
