"""The types that describe a command, an invocation of it, and its response."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, Literal, Protocol

from wad_magic.session.session import Session
from wad_magic.ui.commands.arguments import Argument

type ExecutionMode = Literal["exclusive", "concurrent", "in_cell"]


@dataclass(frozen=True)
class Command:
    """A command's syntax and handler. The handler receives one value for each of `arguments`.

    `mode` selects where the handler runs, and what precedes those values:

    - "exclusive": on the run's thread with the `Session`, holding the supervisor's lock so that
      no other exclusive command changes the state meanwhile.
    - "concurrent": the same, without the lock.
    - "in_cell": synchronously in the user's cell, with a `CellActions`.
    """

    name: str
    arguments: tuple[Argument, ...]
    handler: Callable[..., Any]
    description: str
    mode: ExecutionMode = "exclusive"
    uses_network: bool = False  # It may call the SDK or Apprise, which log URLs.

    @property
    def usage(self) -> str:
        parts = ["%wad", self.name, *(argument.usage for argument in self.arguments)]
        return " ".join(filter(None, parts))


class CellActions(Protocol):
    """The operations of an "in_cell" handler. Each method opens the session if necessary."""

    def show_log(self, step_count: int) -> None: ...

    def block_until_idle(self) -> None: ...


@dataclass(frozen=True)
class Response:
    """The result of a command. A handler may return a `str` in place of a plain `Response`."""

    text: str


@dataclass(frozen=True)
class ViewResponse(Response):
    """A response after which the live view is shown."""


@dataclass(frozen=True)
class HtmlResponse(Response):
    """A response that a notebook shows as `html`, and a terminal as `text`."""

    html: str


@dataclass(frozen=True)
class NewCellResponse(Response):
    """A response that inserts a cell with `source` below the current one."""

    source: str


@dataclass(frozen=True)
class Invocation:
    """A command with the values of its arguments."""

    command: Command
    arguments: tuple[Any, ...]

    async def call_handler(self, session: Session) -> Response:
        """Execute the command, on the run's thread. Its mode must not be "in_cell"."""
        lock = session.supervisor.lock if self.command.mode == "exclusive" else nullcontext()
        async with lock:
            if self.command.uses_network:
                session.patches.install_log_patches()
            # Cells that ended before this command must precede it in the conversation.
            session.record_pending_cells()
            result = await self.command.handler(session, *self.arguments)
        return result if isinstance(result, Response) else Response(result)
