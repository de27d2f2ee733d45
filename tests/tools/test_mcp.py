"""Tools from MCP servers, over stdio and HTTP."""

import socket
import subprocess
import sys

import pytest
from IPython.core.error import UsageError

from tests.support.environment import REPOSITORY_ROOT
from tests.support.processes import find_processes
from tests.support.tool_calls import get_tool_results
from tests.support.waiting import wait_until
from wad_magic.redaction import REDACTION_MARKER
from wad_magic.testing import call

SERVER_SCRIPT = str(REPOSITORY_ROOT / "tests/support/mcp_server.py")


def is_listening(address):
    with socket.socket() as client:
        return client.connect_ex(address) == 0


@pytest.mark.slow
def test_stdio_tools_are_offered_and_a_failed_server_does_not_stop_the_run(
    wad, server, working_directory
):
    stdio_server = {
        "command": sys.executable,
        # Python ignores this -X option, which makes the command line unique to the test.
        "args": ["-X", str(working_directory), SERVER_SCRIPT],
        "env": {"LAB_TOKEN": "dummy-token-77"},
    }
    wad.settings.mcp_servers = {
        "mcpServers": {"lab": stdio_server, "gone": {"command": "/no/such"}}
    }
    server.script += [
        call("mcp__lab__repeat", text="ab", times=50_000),
        call("mcp__lab__repeat", text="ab"),
        call("mcp__lab__die"),
        call("mcp__lab__repeat", text="ab", times=1),
    ]
    assert wad.run_to_completion("say task").reason == "Answered."
    long_result, invalid_result, crash_result, restarted_result = get_tool_results(server)
    assert len(long_result) < 21_000
    assert "times" in invalid_result
    assert "lab failed" in crash_result
    assert restarted_result == f"ab{REDACTION_MARKER}\n"
    assert "gone is not available" in wad("status")
    descriptions = [tool.get("description") for tool in server.requests[0].body["tools"]]
    assert "Repeats the text." in descriptions
    wait_until(lambda: not find_processes(f"{working_directory} {SERVER_SCRIPT}"), timeout=5)


@pytest.mark.slow
def test_http_server_tool_can_be_called(wad, server):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        host, port = listener.getsockname()
    with subprocess.Popen([sys.executable, SERVER_SCRIPT, str(port)]) as process:
        try:
            wait_until(lambda: is_listening((host, port)))
            wad.settings.mcp_servers = {"lab": {"url": f"http://{host}:{port}/mcp"}}
            server.script.append(call("mcp__lab__repeat", text="ab", times=2))
            wad.run_to_completion("say task")
        finally:
            process.kill()
    assert server.requests[1].results == ["abab\n"]


def test_server_without_a_command_or_url_is_a_usage_error(wad):
    wad.settings.mcp_servers = {"lab": {"args": []}}
    with pytest.raises(UsageError, match="'lab' needs"):
        wad("1 task")
