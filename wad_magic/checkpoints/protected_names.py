"""Resolving a value of `--protect` to the variables and paths that it names."""

import asyncio
import difflib
import os
from collections.abc import Iterable
from pathlib import Path

from wad_magic.checkpoints.variable_tracker import VariableTracker
from wad_magic.environment.protocol import KernelEnvironment
from wad_magic.errors import UserError
from wad_magic.files.scanner import is_excluded_path
from wad_magic.settings import Wad
from wad_magic.util.text import replace_surrogates


class ProtectedNameResolver:
    """A resolved name is a variable, or a path that starts with `./`. One value may be both."""

    def __init__(
        self, settings: Wad, environment: KernelEnvironment, variables: VariableTracker
    ) -> None:
        self._settings = settings
        self._environment = environment
        self._variables = variables

    async def resolve_names(self, argument: str, directory: str) -> list[str]:
        """Return the protected names for `argument`, whose paths are relative to `directory`.

        Raises `UserError` if it names nothing, or something that cannot be restored.
        """
        if not self._settings.checkpoints:
            raise UserError("--protect restores from checkpoints, so it needs Wad.checkpoints.")
        variables = self._environment.get_variables()
        names = []
        if argument in variables:
            await self._require_saved_variable(argument)
            names.append(argument)
        names += await asyncio.to_thread(_resolve_paths, argument, directory)
        if not names:
            raise UserError(_describe_unknown_name(argument, variables, directory))
        return names

    async def _require_saved_variable(self, name: str) -> None:
        if not self._variables.is_enabled:
            raise UserError("To protect a variable, --protect needs Wad.save_variables.")
        await self._variables.request_snapshot()
        version = self._variables.snapshotter.history.get_current_version(name)
        if not (version and version.chunks):
            reason = version.save_error if version else "could not be saved"
            raise UserError(f"--protect could not restore {name}, since it {reason}.")


def to_relative_path(protected_name: str) -> str:
    """Return `protected_name` as the history names it. The working directory itself is ""."""
    return "" if protected_name == "./." else protected_name.removeprefix("./")


def _resolve_paths(argument: str, directory: str) -> list[str]:
    """Return the path `argument` and the targets of its symlinks, since writes follow those."""
    path = Path(directory, os.path.expanduser(argument))  # noqa: PTH111 (Path's version can raise)
    if not (argument and os.path.lexists(path)):
        return []
    real_path = path.resolve()
    if not real_path.is_relative_to(directory):
        raise UserError(
            f"--protect works inside the working directory, and {argument} is at {real_path}. The "
            "sandbox refuses writes elsewhere, except in temporary directories and caches."
        )
    if is_excluded_path(real_path, Path(directory)):
        raise UserError(
            f"--protect could not restore {argument}: caches and environments are not saved."
        )
    links = [entry for entry in (path, *real_path.rglob("*")) if entry.is_symlink()]
    locations = [real_path, *(link.resolve() for link in links)]
    if path.is_symlink():
        locations.append(path.parent.resolve() / path.name)
    return [
        f"./{location.relative_to(directory)}"
        for location in locations
        if location.is_relative_to(directory)
    ]


def _describe_unknown_name(argument: str, variable_names: Iterable[str], directory: str) -> str:
    candidates = [*variable_names, *(path.name for path in Path(directory).iterdir())]
    matches = difflib.get_close_matches(argument, candidates, 1)
    hint = f"Did you mean {matches[0]}?" if matches else "Give --protect once for each name."
    return replace_surrogates(
        f"{argument!r} is neither a variable nor a path in {directory}. {hint}"
    )
