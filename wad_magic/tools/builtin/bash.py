"""The `bash` tool."""

from msgspec import UNSET, UnsetType

from wad_magic.environment.shell import Shell
from wad_magic.environment.tool_result import ToolResult
from wad_magic.jobs.manager import JobManager
from wad_magic.settings import Wad
from wad_magic.tools.arguments import ToolArguments
from wad_magic.tools.errors import ToolCallError, convert_value_errors
from wad_magic.tools.tool import Background, CodeTool, Timeout


class BashArguments(ToolArguments, frozen=True):
    """The arguments of `bash`."""

    command: str
    timeout_s: Timeout | UnsetType = UNSET
    background: Background = False


class Bash(CodeTool[BashArguments]):
    """Runs a command in `shell`, or as a job in the shell's current directory."""

    name = "bash"
    language = "bash"
    description = (
        "Run a command in a persistent shell that starts in the working directory, with the "
        "kernel's Python first on PATH and no stdin. A timeout kills the shell. A job starts in "
        "the shell's directory, without its variables."
    )
    arguments_type = BashArguments

    def __init__(self, settings: Wad, jobs: JobManager, shell: Shell) -> None:
        super().__init__(settings, jobs)
        self._shell = shell

    async def run_call(self, arguments: BashArguments, tool_result: ToolResult) -> None:
        if arguments.background:
            try:
                directory = await self._shell.get_current_directory()
            except RuntimeError as error:  # An earlier command may have killed the shell.
                raise ToolCallError(str(error)) from error
            message = await self._submit_job(arguments.command, directory, arguments.timeout_s)
            tool_result.output.write(message)
        else:
            timeout_seconds = self._get_foreground_timeout(arguments.timeout_s)
            with convert_value_errors():  # The SDK limits the range of the timeout.
                await self._shell.run_command(arguments.command, timeout_seconds, tool_result)

    async def close(self) -> None:
        await self._shell.close()
