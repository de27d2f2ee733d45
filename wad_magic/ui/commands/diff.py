"""The handler of `%wad diff`."""

from collections.abc import Iterable
from functools import partial
from typing import NamedTuple, get_args

from wad_magic.checkpoints.file_changes import FileChangeReader
from wad_magic.checkpoints.turns import TurnHistory, TurnSelector
from wad_magic.checkpoints.variable_tracker import VariableTracker
from wad_magic.journal import events as ev
from wad_magic.session.session import Session
from wad_magic.ui.commands.history import query_history
from wad_magic.util.formatting import format_variable_changes
from wad_magic.util.output_buffer import OutputBuffer
from wad_magic.util.text import strip_control_codes

_MAX_DIFF_LENGTH = 200_000


class _Selection(NamedTuple):
    """What to compare: a whole run, the turn `first_turn`, or the checkpoints of two turns."""

    runs_ago: int
    first_turn: TurnSelector | None
    second_turn: TurnSelector | None


class _Diff(NamedTuple):
    """The changes of a selection."""

    file_patches: Iterable[str]
    variable_changes: dict[str, str]


async def show_diff(
    session: Session,
    runs_ago: int,
    first_turn: TurnSelector | None,
    second_turn: TurnSelector | None,
) -> str:
    """Return the changes of the run, of `first_turn`, or from `first_turn` to `second_turn`."""
    session.redactor.collect_secrets(session.event_store.run.working_directory)
    selection = _Selection(runs_ago, first_turn, second_turn)
    return await query_history(session, runs_ago, partial(_format_diff, session, selection))


def _format_diff(
    session: Session, selection: _Selection, turns: TurnHistory, files: FileChangeReader | None
) -> str:
    diff = _compute_diff(selection, turns, files, session.variable_tracker)
    output = OutputBuffer("", _MAX_DIFF_LENGTH, from_terminal=False)
    for patch in diff.file_patches:
        output.write(patch)
    if diff.variable_changes:
        output.write("\n".join(["=== Variables", *format_variable_changes(diff.variable_changes)]))
    text = output.get_text(lambda raw_text: session.redactor(strip_control_codes(raw_text)))
    text = text.rstrip() or "No file changed."
    if warning := session.runtime_status.warnings.get("saving", "").rstrip():
        text += f"\n{warning}"
    return text


def _compute_diff(
    selection: _Selection,
    turns: TurnHistory,
    files: FileChangeReader | None,
    variables: VariableTracker,
) -> _Diff:
    runs_ago, first_turn, second_turn = selection
    turn, revisions = turns.get_checkpoint(first_turn or 0)
    assert files  # Without a file history, get_checkpoint raises UserError.
    is_reversed = False
    if first_turn is None:
        file_changes = files.list_agent_changes(is_latest_run=runs_ago == 0)
        variable_changes = variables.describe_run_changes(turns, users_only=False)
    elif second_turn is None:
        file_changes = files.list_turn_changes(turn)
        variable_changes = variables.describe_changes(
            turn.revisions_before, turn.revisions_after, ["agent"]
        )
    else:
        file_changes = files.list_changes_between(first_turn, second_turn)
        _, second_revisions = turns.get_checkpoint(second_turn)
        all_authors = get_args(ev.Author)
        variable_changes = variables.describe_changes(revisions, second_revisions, all_authors)
        is_reversed = files.is_reverse_order(first_turn, second_turn)
    return _Diff(files.format_diffs(file_changes, is_reversed), variable_changes)
