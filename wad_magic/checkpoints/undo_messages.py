"""Describing the result of an undo to the user and to the agent."""

from collections.abc import Iterator

from msgspec.structs import replace

from wad_magic.checkpoints.file_changes import list_leaf_paths
from wad_magic.checkpoints.open_files import describe_open_paths
from wad_magic.checkpoints.undo_request import UndoResult
from wad_magic.descriptions.run_status import format_undo_target
from wad_magic.journal import events as ev
from wad_magic.util.formatting import format_count, format_list
from wad_magic.util.text import replace_surrogates

_MAX_USER_PATH_COUNT = 50
_MAX_AGENT_PATH_COUNT = 40
_MAX_COMMAND_COUNT = 20


def format_undo_for_user(result: UndoResult) -> str:
    """Return the output of `%wad undo`, with a command to override each exception."""
    lines = [_format_headline(result)] if result.includes_files else []
    lines += _describe_paths(result)
    lines += _describe_conflicts(result)
    lines += _describe_uncertain_changes(result)
    lines += _describe_caveats(result)
    lines += result.variables.describe_result(result.event, result.is_dry_run)
    if not lines:
        lines = [
            f"The named variables are already as they were {format_undo_target(result.event)}."
        ]
    if result.previous_checkpoint is None:
        return "\n".join(["A dry run: nothing was changed.", *lines])
    redo_event = ev.CheckpointRestored(result.previous_checkpoint, {})
    return "\n".join([*lines, f"To take this back: %wad {redo_event.command}"])


def format_undo_for_agent(result: UndoResult) -> str:
    """Return the note or tool result that tells the agent what an undo changed."""
    event = result.event
    introductions = {
        "user": f"The user ran {event.command}.",
        "agent": f"To take this back, restore turn {result.previous_checkpoint}.",
        "keep_best": "Your last turn made things worse, so it was rolled back. Try something else.",
    }
    lines = [introductions[event.initiator]]
    if result.includes_files:
        lines.append(_format_files_for_agent(result))
    lines += result.variables.describe_result(event, is_dry_run=False)
    if result.open_paths:
        lines.append(describe_open_paths(result.open_paths))
    return replace_surrogates("\n".join(lines))


def _format_files_for_agent(result: UndoResult) -> str:
    plan = result.plan
    unrestored_paths = list_leaf_paths(
        [*plan.kept, *plan.conflicts, *plan.uncertain_kept, *plan.blocked, *plan.never_restored]
    )
    exceptions = ""
    if unrestored_paths:
        exceptions = f", apart from {format_list(unrestored_paths, _MAX_AGENT_PATH_COUNT)}"
    changed_list = format_list(result.changed_paths, _MAX_AGENT_PATH_COUNT) or "none"
    return (
        f"{_format_subject(result.event)} are back as they were {format_undo_target(result.event)}"
        f"{exceptions}. Files that changed: {changed_list}."
    )


def _format_subject(event: ev.CheckpointRestored) -> str:
    return "The named files" if any(event.names) else "The files"


def _format_headline(result: UndoResult) -> str:
    subject = _format_subject(result.event)
    target = format_undo_target(result.event)
    if result.plan.is_exact:
        verb = "would be" if result.is_dry_run else "are"
        return f"{subject} {verb} as they were {target}."
    if not result.plan.versions:
        return "No file was changed, for the reasons below."
    verb = "would go" if result.is_dry_run else "went"
    return f"{subject} {verb} back to {target}, with the exceptions below."


def _describe_paths(result: UndoResult) -> Iterator[str]:
    plan = result.plan
    changed_paths = set(result.changed_paths).difference(_list_uncertain_reverted_paths(result))
    removed_paths = changed_paths & {path for path in plan.versions if plan.versions[path] is None}
    restored_title = "Would restore" if result.is_dry_run else "Restored"
    removed_title = "Would remove" if result.is_dry_run else "Removed"
    blocked_title = "Left alone, with no copy, still being written, or something in the way"
    paths_by_title = {
        restored_title: sorted(changed_paths - removed_paths),
        removed_title: sorted(removed_paths),
        "Kept, since the agent did not change them": list_leaf_paths(plan.kept),
        "Never rewound": plan.never_restored,
        blocked_title: sorted(set(plan.blocked)),
    }
    for title, paths in paths_by_title.items():
        if paths:
            yield f"{title}: {format_list(paths, _MAX_USER_PATH_COUNT)}"


def _describe_conflicts(result: UndoResult) -> Iterator[str]:
    paths = list_leaf_paths(result.plan.conflicts)
    for path in paths[:_MAX_COMMAND_COUNT]:
        yield (
            f"You or another notebook changed {path} as well as the agent, and that version is "
            f"kept. To get the one from {format_undo_target(result.event)}: "
            f"%wad {_format_path_command(result.event, path)}"
        )
    if remaining_paths := paths[_MAX_COMMAND_COUNT:]:
        count = format_count(len(remaining_paths), "more file")
        yield f"The same goes for {count}: {format_list(remaining_paths)}"


def _describe_uncertain_changes(result: UndoResult) -> Iterator[str]:
    kept_paths = list_leaf_paths(result.plan.uncertain_kept)
    if kept_paths:
        path_list = format_list(kept_paths, _MAX_USER_PATH_COUNT)
        yield f"Uncertain who changed these, so kept: {path_list}"
    if kept_paths or result.variables.plan.uncertain_kept:
        command = replace(result.event, includes_uncertain=True).command
        yield f"To take back the uncertain changes too: %wad {command}"
    if reverted_paths := list_leaf_paths(_list_uncertain_reverted_paths(result)):
        action = "to be taken back" if result.is_dry_run else "taken back"
        if result.event.includes_uncertain:
            reason = "as you asked"
        else:
            reason = "since the run's result depends on them"
        path_list = format_list(reverted_paths, _MAX_USER_PATH_COUNT)
        yield f"Uncertain who changed these, but {action} {reason}: {path_list}"


def _describe_caveats(result: UndoResult) -> Iterator[str]:
    if result.plan.has_damaged_history:
        yield "A change set in the store is damaged, so the files that it recorded may differ."
    for path in result.plan.never_restored:
        if path.endswith(".git"):
            command = _format_path_command(result.event, path)
            yield f"To rewind {path} all the same, commits and all: %wad {command}"
    if result.had_jobs:
        verb = "would be" if result.is_dry_run else "were"
        yield f"The agent's jobs {verb} ended first."
    if result.open_paths:
        yield describe_open_paths(result.open_paths)
    if result.notebook_path:
        yield f"To see the restored {result.notebook_path}, reload it from disk before you save."


def _list_uncertain_reverted_paths(result: UndoResult) -> list[str]:
    return [path for path in result.plan.uncertain_reverted if path in result.plan.versions]


def _format_path_command(event: ev.CheckpointRestored, path: str) -> str:
    """Return the command that restores only `path` to the target of `event`."""
    return replace(event, names=(path,), includes_uncertain=False).command
