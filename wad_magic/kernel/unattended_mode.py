"""What the agent's Python gets instead of prompts, pagers, browsers and kernel shutdown."""

import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NoReturn
from urllib.parse import unquote, urlsplit

from IPython.core.interactiveshell import InteractiveShell

from wad_magic.attribution.context import is_agent
from wad_magic.environment.tool_result import ToolResult
from wad_magic.kernel.capture.display_collector import DisplayCollector
from wad_magic.patches.interaction import patch_interaction
from wad_magic.processes.unattended import UNATTENDED_VARIABLES


class UnattendedMode:
    """Keeps one Python call from waiting for input, ending the run or writing to a cell."""

    def __init__(
        self,
        shell: InteractiveShell,
        collector: DisplayCollector,
        tool_result: ToolResult,
        may_restart: bool,
    ) -> None:
        self._shell = shell
        self._collector = collector
        self._tool_result = tool_result
        self._may_restart = may_restart

    @contextmanager
    def apply_replacements(self) -> Iterator[None]:
        """Replace the environment variables and the interactive functions for the body."""
        with (
            _override_environment_variables(),
            patch_interaction(
                self._shell,
                read_input=_reject_input,
                open_url=self._open_url,
                run_command=self._run_command,
                shut_down_kernel=self._shut_down_kernel,
                show_traceback=self._show_traceback,
                show_payload=self._show_payload,
            ),
        ):
            yield

    def _open_url(self, url: str, *_: object, **__: object) -> bool:
        """Display the page at `url` if it is a local file, and return whether it is."""
        if not url.startswith("file:"):
            return False
        path = Path(unquote(urlsplit(url).path))
        self._collector.publish_page(path.read_text("utf-8", errors="replace"))
        return True

    def _run_command(self, command: str) -> None:
        """Run `!command` without IPython's pseudo-terminal, on which a prompt would block."""
        self._shell.user_ns["_exit_code"] = subprocess.call(
            [shutil.which("bash") or "sh", "-c", self._shell.var_expand(command, depth=1)],
            stdin=subprocess.DEVNULL,
            start_new_session=True,
        )

    def _shut_down_kernel(self, original: Any, restart: bool = False) -> Any:
        """End the call with a request to restart the kernel, if it would come back."""
        if not is_agent():  # The user requested the shutdown through Jupyter.
            return original(restart)
        if not (restart and self._may_restart):
            raise RuntimeError(
                f"do_shutdown(restart={restart!r}) is refused, because the kernel would not be "
                "restarted. Use a background job to get a new process."
            )
        self._tool_result.requests_restart = True
        self._tool_result.is_incomplete = True
        raise SystemExit("The kernel is restarting.")

    def _show_traceback(self, _error_type: object, _error: object, lines: list[str]) -> None:
        self._tool_result.mark_failed("\n".join(lines))

    def _show_payload(self, payload: dict[str, Any], single: bool = True) -> None:
        """Display pager output, such as that of `len?`. IPython dictates the signature."""
        self._collector.publish_bundle(payload.get("data", {}))


def _reject_input(*_: object, **__: object) -> NoReturn:
    raise EOFError("Interactive input is unavailable, because the run is unattended.")


@contextmanager
def _override_environment_variables() -> Iterator[None]:
    """Set `UNATTENDED_VARIABLES`, and restore them and the `ANTHROPIC_*` variables on exit.

    A key or an endpoint that the agent sets for a test must not apply to the run's own requests.
    """
    original_variables = _get_call_scoped_variables()
    try:
        os.environ.update(UNATTENDED_VARIABLES)
        yield
    finally:
        for name in _get_call_scoped_variables().keys() - original_variables.keys():
            del os.environ[name]
        os.environ.update(original_variables)


def _get_call_scoped_variables() -> dict[str, str]:
    return {
        name: os.environ[name]
        for name in os.environ
        if name.startswith("ANTHROPIC_") or name in UNATTENDED_VARIABLES
    }
