"""Keep a Claude agent working in a live notebook until a deadline. See `%wad help`."""

import sys
from collections.abc import Mapping
from typing import Any, Literal

# Helper processes and jobs import this package too, and must not load these modules.
lazy from IPython.core.error import UsageError
lazy from IPython.core.getipython import get_ipython
lazy from IPython.core.interactiveshell import InteractiveShell

from wad_magic.descriptions.public_status import Status
lazy from wad_magic.kernel.ipykernel_adapter import is_function_on_stack
lazy from wad_magic.ui.extension import Extension

__all__ = ["Status", "load", "status", "turns"]


def status() -> Status:
    """Return the status of the latest run, or an idle status if the extension is not loaded."""
    extension = _find_extension()
    return extension.get_status() if extension else Status()


def load(turn: int | Literal["best"]) -> Mapping[str, Any]:
    """Return the variables of checkpoint `turn` of the latest run, each loaded on first access.

    The notebook's variables and files are not changed.
    """
    return _require_extension().load_variables(turn)


def turns(runs_ago: int = 0) -> list[dict[str, Any]]:
    """Return one record for each turn of a run, in a form that `pandas.DataFrame` accepts.

    `runs_ago` is 0 for the latest run, 1 for the run before it, and so on.
    """
    return _require_extension().list_turn_records(runs_ago)


def load_ipython_extension(shell: InteractiveShell) -> None:
    """Install the extension in `shell`. IPython calls this for `%load_ext`."""
    if sys.platform not in ("linux", "darwin"):
        raise UsageError("wad_magic runs on Linux and macOS; on Windows, use it inside WSL.")
    if __name__ not in shell.meta:
        Extension(shell)


def unload_ipython_extension(shell: InteractiveShell) -> None:
    """Close the extension for `%unload_ext`, but not for `%reload_ext`, which keeps the run."""
    if __name__ in shell.meta and not is_function_on_stack("reload_extension"):
        shell.meta[__name__].close()


def _find_extension() -> Extension | None:
    shell = get_ipython()
    return shell.meta.get(__name__) if shell else None


def _require_extension() -> Extension:
    extension = _find_extension()
    if extension is None:
        raise UsageError("Run %load_ext wad_magic first.")
    return extension
