"""Running git without the global or system configuration."""

import os
import subprocess
from pathlib import Path

from wad_magic.errors import UserError


def run_git(*arguments: str | Path, stdin: bytes = b"") -> subprocess.CompletedProcess[bytes]:
    """Run git and capture its output. Raise `UserError` only if it cannot be started."""
    environment = {
        "PATH": os.environ.get("PATH", os.defpath),
        "GIT_CONFIG_GLOBAL": os.devnull,
        "GIT_CONFIG_NOSYSTEM": "1",
        "GIT_ALLOW_PROTOCOL": "none",  # A partial clone must not fetch missing objects.
    }
    try:
        return subprocess.run(
            ["git", *arguments],
            input=stdin,
            capture_output=True,
            cwd="/",
            env=environment,
            start_new_session=True,  # Kernel > Interrupt signals the kernel's process group.
        )
    except OSError as error:
        raise UserError(f"This needs git, which cannot be run ({error.strerror}).") from None
