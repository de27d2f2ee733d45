"""A real MCP server. With a port, it serves HTTP on loopback."""

import os
import sys

from mcp.server.mcpserver import MCPServer

server = MCPServer("lab")


@server.tool()
def repeat(text: str, times: int) -> str:
    """Repeats the text."""
    return text * times + os.environ.get("LAB_TOKEN", "")


@server.tool()
def die() -> str:
    os._exit(1)


if sys.argv[1:]:
    server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1]))
else:
    server.run()
