"""Dispatching a tool call and journaling its result, even if it fails or is cancelled."""

import asyncio
from collections.abc import Callable
from functools import partial

lazy from anthropic.lib.tools import ToolError

from wad_magic.environment.protocol import KernelEnvironment
from wad_magic.environment.tool_result import ToolResult
from wad_magic.errors import UserError
from wad_magic.journal import events as ev
from wad_magic.journal.event_store import EventStore
from wad_magic.journal.runtime_status import RuntimeStatus
from wad_magic.redaction.redactor import Redactor
from wad_magic.settings import Wad
from wad_magic.tools.errors import ToolCallError
from wad_magic.tools.mcp import McpServers
from wad_magic.tools.result_builder import ResultBuilder
from wad_magic.tools.tool import Tool

_INTERNAL_ERROR_MESSAGE = (
    "[The call failed because of an internal error in wad_magic, which the user can see. "
    "It may have had some of its effects. {name}: {error}]"
)


class Toolbox:
    """Holds the tools from the start of a run until its processes are terminated."""

    def __init__(
        self,
        event_store: EventStore,
        runtime_status: RuntimeStatus,
        settings: Wad,
        redactor: Redactor,
        environment: KernelEnvironment,
        create_tools: Callable[[], list[Tool]],
        mcp_servers: McpServers,
        result_builder: ResultBuilder,
    ) -> None:
        self._event_store = event_store
        self._runtime_status = runtime_status
        self._settings = settings
        self._redactor = redactor
        self._environment = environment
        self._create_tools = create_tools
        self._mcp_servers = mcp_servers
        self._result_builder = result_builder
        self._tools: dict[str, Tool] = {}
        self.requests_restart = False

    async def open_tools(self) -> None:
        """Create the tools if there are none, and connect to the MCP servers."""
        if not self._tools:
            self._tools = {tool.name: tool for tool in self._create_tools()}
        await self._mcp_servers.connect_servers()

    def build_definitions(self) -> list[ev.ContentBlock]:
        """Return the definitions of the built-in tools, sorted by name, and of the MCP tools."""
        timeout_seconds = self._settings.tool_timeout_seconds
        tools = [self._tools[name] for name in sorted(self._tools)]
        definitions = [tool.build_definition(timeout_seconds) for tool in tools]
        return [*definitions, *self._mcp_servers.get_definitions().values()]

    def is_work(self, call: ev.ContentBlock) -> bool:
        """Return whether `call` does more than query the run."""
        tool = self._tools.get(call["name"])
        return tool is None or tool.is_work

    async def run_call(self, call: ev.ContentBlock) -> ev.CallFinished:
        """Run `call`, and journal and return its result. Only a cancellation propagates."""
        working_directory = self._event_store.run.working_directory
        tool_result = ToolResult()
        start_time = self._event_store.clock.get_time()
        # Learn the secrets before the call as well as after it, since it may delete their source.
        self._redactor.collect_secrets(working_directory)
        self._environment.scan_modules(working_directory)
        self._runtime_status.set_activity("tool", f"Running {call['name']}")
        redact_output = partial(self._redactor, asked=str(call["input"]))
        try:
            with self._runtime_status.show_tool_output(
                lambda: tool_result.output.get_text(redact_output)
            ):
                await self._run_with_error_handling(call, tool_result)
        finally:
            duration_seconds = self._event_store.clock.get_time() - start_time
            result = self._result_builder.build_result(
                call["id"], tool_result, redact_output, duration_seconds
            )
            self._event_store.emit_event(result)
        self.requests_restart = tool_result.requests_restart
        return result

    async def close(self) -> None:
        tools = self._tools
        self._tools = {}
        for tool in tools.values():
            await tool.close()
        await self._mcp_servers.close()

    async def _run_with_error_handling(
        self, call: ev.ContentBlock, tool_result: ToolResult
    ) -> None:
        """Run `call` under the default timeout, and record any failure in `tool_result`."""
        tool = self._tools.get(call["name"])
        timeout_seconds = self._settings.tool_timeout_seconds
        has_own_timeout = tool is not None and "timeout_s" in tool.get_argument_names()
        try:
            async with asyncio.timeout(None if has_own_timeout else timeout_seconds):
                await self._dispatch_call(call["name"], call["input"], tool_result)
        except asyncio.CancelledError:
            tool_result.mark_aborted("[Interrupted by the user before it finished.]")
            raise
        except TimeoutError:
            tool_result.mark_aborted(f"[Timed out after {timeout_seconds:g} s.]")
        except (ToolCallError, UserError, OSError, ToolError) as error:
            tool_result.mark_failed(str(error) or type(error).__name__)
        except Exception as error:
            message = _INTERNAL_ERROR_MESSAGE.format(name=type(error).__name__, error=error)
            tool_result.mark_failed(message)
            with self._runtime_status.report_internal_errors():
                raise

    async def _dispatch_call(
        self, name: str, tool_input: ev.ContentBlock, tool_result: ToolResult
    ) -> None:
        if tool := self._tools.get(name):
            try:
                arguments = tool.parse_arguments(tool_input)
            except ToolCallError as error:
                tool_result.mark_aborted(str(error))
            else:
                await tool.run_call(arguments, tool_result)
        elif name in self._mcp_servers.get_definitions():
            await self._mcp_servers.call_tool(name, tool_input, tool_result)
        else:
            names = ", ".join(definition["name"] for definition in self.build_definitions())
            raise ToolCallError(f"There is no tool {name!r}. The tools are {names}.")
