"""Running the command of `--check`."""

from collections.abc import Callable

from wad_magic.environment.shell import Shell
from wad_magic.environment.tool_result import ToolResult
from wad_magic.journal.runtime_status import RuntimeStatus
from wad_magic.redaction.redactor import Redactor
from wad_magic.settings import Wad
from wad_magic.util.loggers import get_logger
from wad_magic.util.output_buffer import OutputBuffer

_MAX_FEEDBACK_LENGTH = 6000
_logger = get_logger(__name__)


class CheckRunner:
    """Uses a new shell each time, since the agent may have changed the state of its own."""

    def __init__(
        self,
        runtime_status: RuntimeStatus,
        settings: Wad,
        redactor: Redactor,
        create_shell: Callable[[], Shell],
    ) -> None:
        self._runtime_status = runtime_status
        self._settings = settings
        self._redactor = redactor
        self._create_shell = create_shell

    async def run_check(self, command: str) -> tuple[bool, str]:
        """Return whether `command` passed and, if it did not, the feedback for the agent."""
        self._runtime_status.set_activity("reviewing", "Running the check")
        tool_result = ToolResult(OutputBuffer(limit=_MAX_FEEDBACK_LENGTH))
        shell = self._create_shell()
        try:
            await shell.run_command(command, self._settings.tool_timeout_seconds, tool_result)
        except Exception as error:
            _logger.exception("The check could not be run")
            tool_result.mark_failed(f"The check could not be run: {error}")
        finally:
            await shell.close()
        if not tool_result.failed:
            return True, ""
        output = tool_result.output.get_text(self._redactor).strip()
        return False, f"The check `{command}` failed:\n{output}"
