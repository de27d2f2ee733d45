"""The environment variables of the agent's processes, which disable interactive prompts."""

import os
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

_FAILING_EDITOR = "sh -c 'echo Nobody is there to use an editor. >&2; exit 1' --"
UNATTENDED_VARIABLES = {
    **dict.fromkeys(("EDITOR", "VISUAL", "GIT_EDITOR", "GIT_SEQUENCE_EDITOR"), _FAILING_EDITOR),
    **dict.fromkeys(("PAGER", "GIT_PAGER", "MANPAGER"), "cat"),
    **dict.fromkeys(("GIT_ASKPASS", "SSH_ASKPASS"), "false"),
    "GIT_TERMINAL_PROMPT": "0",
    "PIP_NO_INPUT": "1",
    "DEBIAN_FRONTEND": "noninteractive",
    "PYTHONUNBUFFERED": "1",  # A command that is killed at its timeout would lose buffered output.
}


def build_environment() -> dict[str, str]:
    """Return the environment for the shell and for jobs, which has no `ANTHROPIC_*` variable.

    Also recreate the temporary directory, in case the agent has removed it.
    """
    with suppress(OSError):  # A command that needs the directory reports the failure itself.
        Path(tempfile.gettempdir()).mkdir(parents=True, exist_ok=True)
    inherited = {
        name: value
        for name, value in os.environ.copy().items()
        if not name.upper().startswith("ANTHROPIC_")
    }
    python_directory = str(Path(sys.executable).parent)
    search_path = os.pathsep.join([python_directory, os.environ.get("PATH", os.defpath)])
    return inherited | UNATTENDED_VARIABLES | {"PATH": search_path, "MPLBACKEND": "agg"}
