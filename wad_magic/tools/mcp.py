"""The tools of the user's MCP servers, from `Wad.mcp_servers`."""

import asyncio
import copy
from collections.abc import Mapping
from importlib.util import find_spec
from typing import Any

from wad_magic.attribution.resolver import AuthorResolver
from wad_magic.environment.tool_result import ToolResult
from wad_magic.errors import UserError
from wad_magic.journal.event_store import EventStore
from wad_magic.journal.events import ContentBlock
from wad_magic.journal.runtime_status import RuntimeStatus
from wad_magic.redaction.redactor import Redactor
from wad_magic.settings import Wad
from wad_magic.tools.mcp_connection import McpConnection


def parse_server_configs(setting: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """Return the enabled servers of `setting` by name. Raise `UserError` if it is unusable."""
    configs = setting.get("mcpServers", setting)
    for name, config in configs.items():
        is_valid = isinstance(config, dict) and isinstance(
            config.get("command") or config.get("url"), str
        )
        if not is_valid:
            raise UserError(f'In Wad.mcp_servers, {name!r} needs a "command" or a "url".')
    if configs and not find_spec("mcp"):
        raise UserError("Wad.mcp_servers needs the mcp package: pip install mcp")
    return {name: config for name, config in configs.items() if not config.get("disabled")}


class McpServers:
    """The connections to all configured servers."""

    def __init__(
        self,
        event_store: EventStore,
        runtime_status: RuntimeStatus,
        settings: Wad,
        redactor: Redactor,
        authors: AuthorResolver,
    ) -> None:
        self._event_store = event_store
        self._runtime_status = runtime_status
        self._settings = settings
        self._redactor = redactor
        self._authors = authors
        self._connections: list[McpConnection] = []
        self._configs: dict[str, dict[str, Any]] = {}

    async def connect_servers(self) -> None:
        """Connect to the servers of `Wad.mcp_servers`, unless that setting is unchanged."""
        configs = parse_server_configs(self._settings.mcp_servers)
        if configs == self._configs:
            return
        old_connections = self._connections
        directory = self._event_store.run.working_directory
        self._connections = [
            McpConnection(name, config, directory, self._runtime_status, self._redactor)
            for name, config in configs.items()
        ]
        self._runtime_status.set_activity("starting", "Connecting to the MCP servers")
        await asyncio.gather(
            *(connection.close() for connection in old_connections),
            *(connection.connect_server() for connection in self._connections),
        )
        self._configs = copy.deepcopy(configs)

    def get_definitions(self) -> dict[str, ContentBlock]:
        """Return the definition of each tool by name."""
        definitions: dict[str, ContentBlock] = {}
        for connection in self._connections:
            definitions |= connection.definitions
        return definitions

    async def call_tool(self, name: str, arguments: ContentBlock, tool_result: ToolResult) -> None:
        """Call the tool `name`, which must be a key of `get_definitions()`."""
        connection = next(c for c in self._connections if name in c.definitions)
        with self._authors.track_unrecorded_call():
            await connection.call_tool(name, arguments, tool_result)

    async def close(self) -> None:
        connections = self._connections
        self._connections = []
        self._configs = {}
        await asyncio.gather(*(connection.close() for connection in connections))
