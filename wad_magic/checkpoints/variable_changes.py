"""Describing how variables changed between two positions of their history."""

from collections.abc import Collection, Mapping, Sequence

from wad_magic.journal.events import Author
from wad_magic.storage.history import Change, History
from wad_magic.util.formatting import format_list
from wad_magic.util.text import replace_surrogates
from wad_magic.variables.process_state import PSEUDO_VARIABLE_NAMES
from wad_magic.variables.version import VariableVersion, describe_change, is_same_value

_MAX_REASON_COUNT = 20


def describe_variable_changes(
    history: History[VariableVersion],
    start: int,
    end: int,
    authors: Collection[Author],
    users_only: bool,
) -> dict[str, str]:
    """Describe the net changes by `authors` from position `start` to `end`, in either direction.

    The user's variables come first. With `users_only`, the others are omitted.
    """
    user_descriptions = {}
    other_descriptions = {}
    for name, changes in history.group_changes_by_path(min(start, end), max(start, end)).items():
        if name in PSEUDO_VARIABLE_NAMES:
            continue
        old, new = _find_net_change(changes, authors)
        if is_same_value(old, new):
            continue
        if start > end:
            old, new = new, old
        if old and old.is_user_variable:
            user_descriptions[name] = describe_change(old, new)
        elif not users_only:
            other_descriptions[name] = describe_change(old, new)
    descriptions = sorted(user_descriptions.items()) + sorted(other_descriptions.items())
    return {replace_surrogates(name): replace_surrogates(text) for name, text in descriptions}


def format_reasons(reasons: Mapping[str, str]) -> str:
    """Return a sorted list of the form "name (reason), ..." for `reasons`, a mapping by name."""
    entries = [f"{name} ({reason})" for name, reason in sorted(reasons.items())]
    return format_list(entries, _MAX_REASON_COUNT)


def _find_net_change(
    changes: Sequence[Change[VariableVersion]], authors: Collection[Author]
) -> tuple[VariableVersion | None, VariableVersion | None]:
    """Return the versions before and after the `changes` by `authors`.

    Both are None if `authors` changed nothing, or if an undo has reverted all of `changes`.
    """
    was_reverted = changes[-1].author == "undo" and is_same_value(changes[0].old, changes[-1].new)
    selected = [
        change
        for change in changes
        if change.author in authors and not is_same_value(change.old, change.new)
    ]
    if was_reverted or not selected:
        return None, None
    return selected[0].old, selected[-1].new
