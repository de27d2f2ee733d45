"""The `recall` tool, which searches the notebook's journal, including compacted messages."""

import asyncio
import sys
from pathlib import Path

from wad_magic.environment.tool_result import ToolResult
from wad_magic.tools.arguments import ToolArguments
from wad_magic.tools.errors import ToolCallError
from wad_magic.tools.tool import Tool
from wad_magic.util.output_buffer import MAX_FILE_OUTPUT_LENGTH, OutputBuffer

_SCRIPT_PATH = Path(__file__).parents[1] / "recall_process.py"
_TIMEOUT_SECONDS = 20


class RecallArguments(ToolArguments, frozen=True):
    """The arguments of `recall`."""

    pattern: str


class Recall(Tool[RecallArguments]):
    """Runs `recall_process.py` once for each call."""

    name = "recall"
    description = (
        "Search all earlier code, output and words of this notebook's runs, also those that a "
        "summary has replaced. The pattern is a regular expression, and case is ignored."
    )
    arguments_type = RecallArguments

    def __init__(self, journal_path: Path) -> None:
        self._journal_path = journal_path

    async def run_call(self, arguments: RecallArguments, tool_result: ToolResult) -> None:
        command = [sys.executable, "-P", str(_SCRIPT_PATH), str(self._journal_path)]
        process = await asyncio.create_subprocess_exec(
            *command,
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
            start_new_session=True,
        )
        try:
            async with asyncio.timeout(_TIMEOUT_SECONDS):
                output, _ = await process.communicate(arguments.pattern.encode())
        except TimeoutError:
            raise ToolCallError(
                f"The search timed out after {_TIMEOUT_SECONDS} s. Try a simpler pattern."
            ) from None
        finally:
            if process.returncode is None:
                process.kill()
            await process.wait()
        text = output.decode(errors="replace")
        tool_result.output = OutputBuffer(text, MAX_FILE_OUTPUT_LENGTH, from_terminal=False)
        tool_result.failed = bool(process.returncode)
