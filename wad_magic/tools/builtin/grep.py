"""The `grep` tool, which runs the SDK's implementation in a subprocess.

Without ripgrep the SDK searches in Python, where a slow pattern would hold the kernel's GIL.
"""

import asyncio
import json
import sys
from contextlib import suppress
from pathlib import Path

import msgspec

from wad_magic.environment.tool_result import ToolResult
from wad_magic.tools.builtin.files import SearchArguments
from wad_magic.tools.errors import ToolCallError
from wad_magic.tools.tool import Tool
from wad_magic.util.output_buffer import MAX_FILE_OUTPUT_LENGTH, OutputBuffer

_SCRIPT_PATH = Path(__file__).parents[1] / "grep_process.py"
_MAX_RESPONSE_BYTES = 1 << 24


class Grep(Tool[SearchArguments]):
    """Sends each search to `grep_process.py`, which it starts at the first call."""

    name = "grep"
    description = "Search file contents for a regular expression."
    arguments_type = SearchArguments

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._process: asyncio.subprocess.Process | None = None

    async def run_call(self, arguments: SearchArguments, tool_result: ToolResult) -> None:
        if self._process is None:
            self._process = await self._start_process()
        try:
            has_succeeded, text = await _request_search(self._process, arguments)
        except BaseException:
            # The process may still be searching, and would answer the wrong request.
            await self.close()
            raise
        if not has_succeeded:
            raise ToolCallError(text)
        tool_result.output = OutputBuffer(text, MAX_FILE_OUTPUT_LENGTH, from_terminal=False)

    async def close(self) -> None:
        process = self._process
        self._process = None
        if process:
            with suppress(ProcessLookupError):
                process.kill()
            await process.communicate()

    async def _start_process(self) -> asyncio.subprocess.Process:
        command = [sys.executable, "-P", str(_SCRIPT_PATH), str(self._directory)]
        return await asyncio.create_subprocess_exec(
            *command,
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.DEVNULL,
            start_new_session=True,
            limit=_MAX_RESPONSE_BYTES,
        )


async def _request_search(
    process: asyncio.subprocess.Process, arguments: SearchArguments
) -> tuple[bool, str]:
    """Return whether the search succeeded, and its matches or its error message."""
    assert process.stdin
    assert process.stdout
    process.stdin.write(msgspec.json.encode(arguments) + b"\n")
    response = await process.stdout.readline()
    if not response.endswith(b"\n"):  # The agent's own command may have killed the process.
        raise ToolCallError("grep: the search process exited without a result.")
    has_succeeded, text = json.loads(response)
    return has_succeeded, text
