"""Handling kernel messages before they queue for the main thread, which the agent may occupy."""

import asyncio
import re
from collections.abc import Callable
from typing import Any

from wad_magic.errors import UserError
from wad_magic.kernel.shell_channel import IncomingMessage
from wad_magic.session.session import Session
from wad_magic.ui.cell_queue import CellQueue, normalize_cell
from wad_magic.ui.commands.command import Invocation
from wad_magic.ui.commands.parser import parse_command
from wad_magic.ui.input_transformer import MAGIC_NAME_REGEX
from wad_magic.util import gil

_LINE_MAGIC_PATTERN = re.compile(rf"\s*%{MAGIC_NAME_REGEX}\b(.*)")
_CELL_MAGIC_PATTERN = re.compile(rf"%%{MAGIC_NAME_REGEX}\b([^\n]*)\n(.*)", re.DOTALL)
_EARLY_COMMAND_PREFIXES = ("rule", "guide", "extend", "status")


class MessageInterceptor:
    """Inspects each message as it arrives, on the kernel's channel thread.

    `on_comm_message` receives the comm id and the content of each custom widget message.
    """

    def __init__(
        self, session: Session, on_comm_message: Callable[[str, dict[str, Any]], None]
    ) -> None:
        self._session = session
        self._on_comm_message = on_comm_message
        self._cell_queue = CellQueue(session)

    async def handle_message(self, message: IncomingMessage) -> None:
        """Act on `message`. Unless this replies to it, the kernel then handles it as usual."""
        content = message.content
        is_main_thread_busy = self._session.kernel_scheduler.active_call is not None
        if message.message_type == "comm_msg" and content["data"].get("method") == "custom":
            self._on_comm_message(content["comm_id"], content["data"]["content"])
        elif message.message_type == "execute_request":
            gil.expect_cell()
            if not content.get("silent"):
                await self._handle_cell(message, is_main_thread_busy)
        elif is_main_thread_busy and message.is_page_load_request:
            await message.reply_with_kernel_handler()

    async def _handle_cell(self, message: IncomingMessage, is_main_thread_busy: bool) -> None:
        cell = normalize_cell(message.content["code"])
        self._cell_queue.record_arrival(cell)
        if is_main_thread_busy and not self._cell_queue.has_unfinished_wait:
            invocations = self._parse_early_commands(cell)
            if invocations:
                await self._execute_commands(message, invocations)
        if not message.is_answered:
            self._cell_queue.record_queued_cell(cell)

    def _parse_early_commands(self, cell: str) -> list[Invocation]:
        """Return the commands of `cell` if all of it can bypass the main thread, or else [].

        Invalid syntax raises `UserError`, after which the kernel executes the cell and reports it.
        """
        is_behind_cells = self._cell_queue.has_unfinished_cell
        now = self._session.clock.get_time()
        invocations = [parse_command(text, body, now) for text, body in _extract_commands(cell)]
        can_bypass = all(_can_execute_early(item, is_behind_cells) for item in invocations)
        return invocations if can_bypass and self._session.state.active_run else []

    async def _execute_commands(
        self, message: IncomingMessage, invocations: list[Invocation]
    ) -> None:
        """Execute `invocations` on the run's thread, and reply to `message` with their output."""
        session = self._session
        outputs = []
        try:
            for invocation in invocations:
                future = session.run_thread.submit_task(invocation.call_handler(session))
                response = await asyncio.wrap_future(future)
                outputs.append(response.text)
        except UserError as error:
            message.reply_as_cell("\n".join([*outputs, f"UsageError: {error}"]), is_error=True)
        else:
            message.reply_as_cell("\n".join(outputs), is_error=False)


def _extract_commands(cell: str) -> list[tuple[str, str | None]]:
    """Return the text and body of each `%wad` magic in `cell`, or [] if it has any other line."""
    if match := _CELL_MAGIC_PATTERN.fullmatch(cell):
        return [(match[1], match[2])]
    commands: list[tuple[str, str | None]] = []
    for line in cell.splitlines():
        match = _LINE_MAGIC_PATTERN.fullmatch(line)
        if not match:
            return []
        commands.append((match[1], None))
    return commands


def _can_execute_early(invocation: Invocation, is_behind_cells: bool) -> bool:
    """Return whether `invocation` is independent of the main thread and of the queued cells."""
    for value in invocation.arguments:
        # An option such as --protect needs the variables, which only the main thread may read.
        if isinstance(value, dict) and value.keys() - {"budget"}:
            return False
    if invocation.command.name == "say":
        return not is_behind_cells  # The message may refer to the results of those cells.
    return invocation.command.name.startswith(_EARLY_COMMAND_PREFIXES)
