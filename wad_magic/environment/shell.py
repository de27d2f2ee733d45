"""A persistent bash shell that keeps the end of long output and restarts after a timeout."""

import os
import shlex
import tempfile
from pathlib import Path

lazy from anthropic.lib.tools.agent_toolset import BashSession

from wad_magic.attribution import context
from wad_magic.attribution.process_tracker import ProcessTracker
from wad_magic.attribution.recorder import Recorder
from wad_magic.environment.tool_result import ToolResult
from wad_magic.processes import unattended
from wad_magic.sandbox.sandbox import Sandbox
from wad_magic.util.pipe_reader import PipeReader

# Descriptor 40 is the output pipe. After each command, `__wad_end` resets the options that would
# make the shell exit.
_SETUP_TEMPLATE = 'exec 40>{}; __wad_end() {{ set +eu +o pipefail; return "$1"; }}; echo $$'
_COMMAND_TEMPLATE = "eval {} >&40 2>&1 40>&-; __wad_end $?"


class Shell:
    """Runs commands as the agent. The process starts in `directory` at the first command."""

    def __init__(
        self, directory: Path, sandbox: Sandbox, recorder: Recorder, processes: ProcessTracker
    ) -> None:
        self._directory = directory
        self._sandbox = sandbox
        self._recorder = recorder
        self._processes = processes
        self._session: BashSession | None = None
        self._output_reader: PipeReader | None = None
        self._initial_restrictions = self._get_restrictions()  # At the start of the process.
        self._tool_result = ToolResult()  # Between commands, it buffers background output.

    async def run_command(self, command: str, timeout: float, tool_result: ToolResult) -> None:
        """Run `command` for at most `timeout` seconds, and collect its output in `tool_result`."""
        if self._session and self._initial_restrictions != self._get_restrictions():
            await self.close()
            tool_result.output.write("[This is a fresh shell, since the sandbox has changed.]\n")
        if self._session is None or self._session.closed:
            await self._start_session()
        assert self._session
        assert self._output_reader
        background_output = self._tool_result.output.get_text(str)
        tool_result.output.write(background_output)
        self._tool_result = tool_result
        script = _COMMAND_TEMPLATE.format(shlex.quote(command))
        try:
            _, exit_code = await self._session.exec(script, timeout)
            failure = f"[exit code {exit_code}]" if exit_code else ""
        except TimeoutError:
            tool_result.is_incomplete = True
            failure = f"[Timed out after {timeout:g} s, so the shell was killed. Jobs run on.]"
        except RuntimeError:
            tool_result.is_incomplete = True
            failure = "[The shell had died, so the command did not run.]"
        finally:
            self._output_reader.drain_pipe()
            self._tool_result = ToolResult()
        if failure:
            tool_result.mark_failed(failure)
        if self._session.closed:
            tool_result.output.write(
                "\n[The next command gets a fresh shell in the working directory.]"
            )

    async def get_current_directory(self) -> Path:
        """Return the shell's current directory, or else the one in which it would start."""
        if self._session and not self._session.closed:
            output, exit_code = await self._session.exec("builtin pwd -P")
            if not exit_code and Path(output).is_dir():
                return Path(output)
        return self._directory

    async def close(self) -> None:
        session = self._session
        output_reader = self._output_reader
        self._session = None
        self._output_reader = None
        if session:
            await session.close()
        if output_reader:
            output_reader.close()

    async def _start_session(self) -> None:
        await self.close()
        self._initial_restrictions = self._get_restrictions()
        environment = unattended.build_environment()
        # The SDK keeps only the beginning of long output, so output goes through a named pipe.
        with tempfile.TemporaryDirectory(prefix="wad-") as pipe_directory:
            pipe_path = f"{pipe_directory}/out"
            os.mkfifo(pipe_path, 0o600)
            self._output_reader = PipeReader(os.open(pipe_path, os.O_RDWR), self._write_output)
            with context.run_as_agent():
                self._session = await BashSession.start(self._directory, env=environment)
            output, _ = await self._session.exec(_SETUP_TEMPLATE.format(shlex.quote(pipe_path)))
        shell_pid = int(output.split()[-1])
        self._processes.add_shell(shell_pid)

    def _write_output(self, text: str) -> None:
        self._tool_result.output.write(text)

    def _get_restrictions(self) -> object:
        """Return a value that changes when the shell must be restarted.

        It includes the recorder's state, because a shell whose recorder has died cannot write.
        """
        return self._sandbox.policy, self._recorder.is_attached, self._recorder.attachment_count
