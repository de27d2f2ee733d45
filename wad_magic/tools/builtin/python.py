"""The `python` tool, which runs code in the user's kernel."""

from pathlib import Path
from typing import Annotated

from msgspec import UNSET, Meta, UnsetType

from wad_magic.environment.protocol import CodeRequest, KernelEnvironment
from wad_magic.environment.tool_result import ToolResult
from wad_magic.jobs.manager import JobManager
from wad_magic.settings import Wad
from wad_magic.tools.arguments import ToolArguments
from wad_magic.tools.tool import Background, CodeTool, Timeout


class PythonArguments(ToolArguments, frozen=True):
    """The arguments of `python`."""

    code: str
    timeout_s: Timeout | UnsetType = UNSET
    background: Background = False
    returns: Annotated[tuple[str, ...], Meta(description="A job's variables to bring back.")] = ()


class Python(CodeTool[PythonArguments]):
    """Tracks the agent's current directory, which is independent of the user's."""

    name = "python"
    language = "python"
    description = (
        "Run code in the user's live notebook kernel, as a cell would: their variables are in "
        "scope, and magics, !commands and top-level await work. Returns prints, the last value, "
        "tracebacks and plots (without plt.show). Edited modules of the working directory reload."
    )
    arguments_type = PythonArguments

    def __init__(
        self,
        settings: Wad,
        jobs: JobManager,
        environment: KernelEnvironment,
        working_directory: Path,
    ) -> None:
        super().__init__(settings, jobs)
        self._environment = environment
        self._working_directory = working_directory
        self._current_directory = working_directory

    async def run_call(self, arguments: PythonArguments, tool_result: ToolResult) -> None:
        directory = self._current_directory
        if not directory.is_dir():
            directory = self._working_directory
        if arguments.background:
            message = await self._submit_job(
                arguments.code, directory, arguments.timeout_s, arguments.returns
            )
            tool_result.output.write(message)
            return
        try:
            timeout_seconds = self._get_foreground_timeout(arguments.timeout_s)
            request = CodeRequest(
                arguments.code, str(self._working_directory), directory, timeout_seconds
            )
            await self._environment.execute_code(request, tool_result)
        finally:
            self._current_directory = tool_result.current_directory or directory
