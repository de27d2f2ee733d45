"""The connection to one MCP server."""

import asyncio
import base64
import os
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

lazy from anthropic.lib.tools import ToolError
lazy from anthropic.lib.tools.mcp import UnsupportedMCPValueError, async_mcp_tool
lazy from mcp import Client
lazy from mcp.client.sse import sse_client
lazy from mcp.client.stdio import StdioServerParameters, stdio_client
lazy from mcp.client.streamable_http import streamable_http_client
lazy from mcp.shared._httpx_utils import create_mcp_http_client

from wad_magic.environment.tool_result import ToolResult
from wad_magic.journal.events import ContentBlock
from wad_magic.journal.runtime_status import RuntimeStatus
from wad_magic.redaction.names import is_secret
from wad_magic.redaction.redactor import Redactor
from wad_magic.tools.errors import ToolCallError, convert_value_errors
from wad_magic.util.loggers import get_logger
from wad_magic.util.output_buffer import OutputBuffer

_CONNECT_TIMEOUT_SECONDS = 30
_MAX_TOOL_NAME_LENGTH = 64
_logger = get_logger(__name__)


class McpConnection:
    """A task holds the connection open. A call reconnects if that task has ended."""

    def __init__(
        self,
        server_name: str,
        config: dict[str, Any],
        directory: str,
        runtime_status: RuntimeStatus,
        redactor: Redactor,
    ) -> None:
        self.definitions: dict[str, ContentBlock] = {}  # By tool name; kept after a disconnect.
        self._server_name = server_name
        self._config = config
        self._directory = directory
        self._runtime_status = runtime_status
        self._redactor = redactor
        self._tools: dict[str, Any] = {}
        self._connection_task: asyncio.Task[None] | None = None

    async def connect_server(self) -> None:
        """Connect or reconnect to the server. A failure sets a warning instead of raising."""
        await self.close()
        ready = asyncio.Event()
        connection_task = asyncio.create_task(self._hold_connection(ready))
        self._connection_task = connection_task
        ready_task = asyncio.create_task(ready.wait())
        try:
            await asyncio.wait(
                [connection_task, ready_task],
                timeout=_CONNECT_TIMEOUT_SECONDS,
                return_when=asyncio.FIRST_COMPLETED,
            )
        finally:
            ready_task.cancel()
        warning = ""
        if not ready.is_set():
            reason = f"it did not answer in {_CONNECT_TIMEOUT_SECONDS} s"
            if connection_task.done():
                reason = _describe_error(connection_task.exception())
            await self.close()
            warning = f"The MCP server {self._server_name} is not available: {reason}"
        self._runtime_status.set_warning(f"mcp {self._server_name}", warning)

    async def call_tool(self, name: str, arguments: ContentBlock, tool_result: ToolResult) -> None:
        """Call the tool `name`. Raise `ToolCallError` if the server or the connection fails."""
        if not (self._connection_task and self._tools) or self._connection_task.done():
            await self.connect_server()
        if name not in self._tools:
            raise ToolCallError(f"The MCP server {self._server_name} is not available.")
        try:
            content = await self._tools[name].call(arguments)
        except ToolError as error:
            content = error.content
            tool_result.failed = True
        except UnsupportedMCPValueError as error:
            raise ToolCallError(_describe_error(error)) from error
        except asyncio.CancelledError:
            # Disconnect, because the abandoned call may be blocking the whole server.
            assert self._connection_task
            self._connection_task.cancel()
            self._tools = {}
            raise
        except Exception as error:
            _logger.debug("The MCP server %s failed", self._server_name, exc_info=True)
            await self.close()
            raise ToolCallError(
                f"The MCP server {self._server_name} failed: {_describe_error(error)}"
            ) from None
        _write_content(content, tool_result)

    async def close(self) -> None:
        connection_task = self._connection_task
        self._connection_task = None
        self._tools = {}
        if connection_task:
            connection_task.cancel()
            await asyncio.gather(connection_task, return_exceptions=True)

    async def _hold_connection(self, ready: asyncio.Event) -> None:
        """Connect, register the tools, set `ready`, and stay connected until cancelled."""
        async with Client(self._open_transport()) as client:
            page = await client.list_tools()
            tools = list(page.tools)
            while page.next_cursor:
                page = await client.list_tools(cursor=page.next_cursor)
                tools += page.tools
            for tool in tools:
                name = re.sub(r"(?a)[^\w-]", "_", f"mcp__{self._server_name}__{tool.name}")
                name = name[-_MAX_TOOL_NAME_LENGTH:]
                self._tools[name] = async_mcp_tool(tool, client.session)
                self.definitions[name] = dict(self._tools[name].to_dict()) | {"name": name}
            ready.set()
            await asyncio.Event().wait()

    @asynccontextmanager
    async def _open_transport(self) -> AsyncIterator[Any]:
        config = self._config
        if "command" in config:
            parameters = StdioServerParameters(
                command=os.path.expandvars(config["command"]),
                args=[os.path.expandvars(str(argument)) for argument in config.get("args", ())],
                env=self._expand_config_values("env"),
                cwd=config.get("cwd", self._directory),
            )
            with open(os.devnull, "w") as error_log:  # noqa: PTH123
                async with stdio_client(parameters, error_log) as streams:
                    yield streams
            return
        url = os.path.expandvars(config["url"])
        headers = self._expand_config_values("headers")
        if config.get("type") == "sse":
            async with sse_client(url, headers) as streams:
                yield streams
        else:
            async with (
                create_mcp_http_client(headers) as http_client,
                streamable_http_client(url, http_client=http_client) as streams,
            ):
                yield streams

    def _expand_config_values(self, key: str) -> dict[str, str]:
        """Expand environment variables in the mapping `key`, and register its secrets."""
        values = {
            name: os.path.expandvars(str(value))
            for name, value in self._config.get(key, {}).items()
        }
        for name, value in values.items():
            token = value.rpartition(" ")[2]  # Without a scheme such as "Bearer".
            if is_secret(name, token):
                self._redactor.add_secret(token)
        return values


def _write_content(content: Any, tool_result: ToolResult) -> None:
    """Copy `content`, a string or an iterable of content blocks, to `tool_result`."""
    tool_result.output = OutputBuffer(from_terminal=False)
    blocks: list[Any] = [{"text": content}] if isinstance(content, str) else list(content)
    for block in blocks:
        source = block.get("source", {})
        if block.get("type") == "image":
            with convert_value_errors():  # The server may send invalid base64.
                tool_result.add_image(base64.b64decode(source["data"]))
        else:
            text = source["data"] if source.get("type") == "text" else block.get("text")
            tool_result.output.write("[A document.]\n" if text is None else f"{text}\n")


def _describe_error(error: BaseException | None) -> str:
    """Return the message of `error`, or of the first exception inside a group."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return str(error) or type(error).__name__
