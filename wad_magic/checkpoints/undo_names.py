"""Resolving the names that follow `%wad undo N` to paths and variables."""

import difflib
import os
from pathlib import Path

from wad_magic.checkpoints.variable_tracker import VariableTracker
from wad_magic.errors import UserError
from wad_magic.files.restore_plan import NOTES_FILE_NAME
from wad_magic.files.snapshotter import FileSnapshotter
from wad_magic.util.text import replace_surrogates

_MAX_FUZZY_CANDIDATE_COUNT = 5000


def resolve_undo_names(
    names: list[str], snapshotter: FileSnapshotter, variables: VariableTracker
) -> tuple[list[str], list[str]]:
    """Return the paths and the variables among `names`. A name that is both is in both lists.

    Raises `UserError` for a name that is neither.
    """
    if not names:
        return [], []
    known_paths = snapshotter.history.group_changes_by_path(0, snapshotter.history.end_position)
    known_variables = variables.find_known_names()
    paths = []
    for name in names:
        path = _normalize_path(name, snapshotter.working_directory)
        if not path or path in known_paths:
            paths.append(path)
        elif name not in known_variables:
            hint = _suggest_name(path, [*known_variables, *known_paths])
            message = f"No checkpoint has a file or variable {name}. {hint}"
            raise UserError(replace_surrogates(message))
    return paths, [name for name in names if name in known_variables]


def _normalize_path(name: str, directory: Path) -> str:
    """Return `name` relative to `directory`, or "" for `directory` itself."""
    expanded_name = Path(name).expanduser() if name.startswith("~/") else name
    path = Path(os.path.normpath(directory / expanded_name))
    if not path.is_relative_to(directory):
        raise UserError(f"{name} is not in the working directory, {directory}.")
    if path.name == NOTES_FILE_NAME and path.exists():
        raise UserError(
            f"{NOTES_FILE_NAME} is never rewound, so that the agent remembers what it tried."
        )
    return "/".join(path.relative_to(directory).parts)


def _suggest_name(path: str, known_names: list[str]) -> str:
    file_name = Path(path).name.lower()
    matches = [name for name in known_names if name.lower().endswith(file_name)]
    if not matches:
        matches = difflib.get_close_matches(path, known_names[:_MAX_FUZZY_CANDIDATE_COUNT], 1)
    if matches:
        return f"Did you mean {matches[0]}?"
    return "A path is relative to the working directory."
