"""The cells that precede the transcript in the report, most important first."""

from collections.abc import Iterator
from html import escape

from wad_magic.checkpoints.file_changes import FileChangeReader, compute_net_change
from wad_magic.checkpoints.snapshotters import SnapshotterRegistry
from wad_magic.checkpoints.turns import TurnHistory
from wad_magic.checkpoints.variable_tracker import VariableTracker
from wad_magic.descriptions.scores import format_trial_score, format_trial_status
from wad_magic.errors import UserError
from wad_magic.files.diff import classify_change
from wad_magic.journal.event_store import EventStore
from wad_magic.journal.run import Run
from wad_magic.reporting import turn_table
from wad_magic.reporting.notebook_cells import Cell, create_html_cell, create_image_cell
from wad_magic.reporting.report_overview import build_overview, format_plain_goal
from wad_magic.reporting.score_plot import render_score_plot
from wad_magic.util import markup
from wad_magic.util.formatting import format_list, format_variable_changes
from wad_magic.util.loggers import get_logger
from wad_magic.util.text import get_first_line, truncate_middle

_MAX_NAME_COUNT = 50
_MAX_PLOT_TITLE_LENGTH = 90
_MAX_TRIAL_OUTPUT_LENGTH = 1500
_RESTORE_HINT = "%wad undo TURN NAME brings back a file as it was after that turn."
_logger = get_logger(__name__)


def build_summary_cells(
    event_store: EventStore,
    snapshotters: SnapshotterRegistry,
    variables: VariableTracker,
    history: TurnHistory,
) -> Iterator[Cell]:
    """Yield the overview, score plot, final summary, turn table, proposal and list of changes."""
    run = event_store.run
    change_reader = None
    try:
        history.get_checkpoint(0)
        snapshotter = snapshotters.open_snapshotter(str(history.working_directory))
        change_reader = FileChangeReader(snapshotter, history, event_store.state.reports)
    except UserError, OSError:  # The rest of the report is useful without the file history.
        _logger.debug("The report has no file history", exc_info=True)
    final_summary = _find_final_summary(history)
    overview = build_overview(event_store, history, final_summary)
    yield create_html_cell(_render_fact_table(overview), "# 🔥 Report of a run")
    if run.scoreboard.scores:
        title = get_first_line(format_plain_goal(run), _MAX_PLOT_TITLE_LENGTH)
        image = render_score_plot(run.scoreboard.scores, run.scoreboard.best, title)
        yield create_image_cell(image, "png", "The score after each turn")
    if final_summary:
        yield create_html_cell(markup.render_markdown(final_summary), "## How the agent left it")
    rows = turn_table.build_rows(history, change_reader)
    yield create_html_cell(turn_table.format_html_table(rows), "## The turns")
    if run.proposal:
        yield create_html_cell(_render_proposal(run), "## Cells for your notebook")
    unprotected_paths = snapshotter.list_unprotected_paths() if change_reader else []
    variable_changes = variables.describe_run_changes(history, users_only=True)
    facts = {
        "Rules": "\n".join(event_store.state.rules),
        **_describe_file_changes(change_reader),
        "Files rolled back": _describe_rolled_back_files(history),
        "Not protected by undo": _format_names(unprotected_paths),
        "Your variables changed": _format_names(format_variable_changes(variable_changes)),
    }
    yield create_html_cell(_render_fact_table(facts), "## What changed")


def _find_final_summary(history: TurnHistory) -> str:
    """Return the summary of the agent's last turn with a tool call, or else of its last turn.

    A long run often ends in idle turns, whose summaries only state that no work is left.
    """
    summarized_turns = [turn for turn in history.turns if turn.summary and turn.author == "agent"]
    candidates = [turn for turn in summarized_turns if turn.call_count] or summarized_turns
    return candidates[-1].summary if candidates else ""


def _render_fact_table(facts: dict[str, str]) -> str:
    """Return an HTML table with a row for each non-empty fact."""
    rows = "".join(
        f'<tr><th style="text-align:left;vertical-align:top;white-space:nowrap">{label}</th>'
        f'<td style="text-align:left">{escape(text, quote=False).replace("\n", "<br>")}</td></tr>'
        for label, text in facts.items()
        if text
    )
    return f'<table style="margin-left:0;font-size:1em">{rows}</table>'


def _render_proposal(run: Run) -> str:
    proposal = run.proposal
    assert proposal
    parts = []
    for index, source in enumerate(proposal.cells):
        parts.append(f"<p><i>{format_trial_status(proposal, index)}</i></p>")
        parts.append(markup.render_plain_text(source))
    if proposal.trial_output:
        output = truncate_middle(proposal.trial_output, _MAX_TRIAL_OUTPUT_LENGTH)
        parts.append(f"<p><i>The trial's output follows. {escape(format_trial_score(run))}</i></p>")
        parts.append(markup.render_plain_text(output))
    return "".join(parts)


def _describe_rolled_back_files(history: TurnHistory) -> str:
    names = [
        f"{path} (turn {turn_number})" for path, turn_number in history.rolled_back_paths.items()
    ]
    return f"{_format_names(names)}\n{_RESTORE_HINT}" if names else ""


def _describe_file_changes(change_reader: FileChangeReader | None) -> dict[str, str]:
    """Return the lists of changed paths by label."""
    if change_reader:
        try:
            return _group_file_changes(change_reader)
        except UserError:
            _logger.debug("Could not list the changed files", exc_info=True)
    return {"Files changed": "Unknown: no checkpoints."}


def _group_file_changes(change_reader: FileChangeReader) -> dict[str, str]:
    sequences = change_reader.list_agent_changes(is_latest_run=True)
    net_changes = [compute_net_change(sequence) for sequence in sequences]
    paths_by_label = {}
    for kind in ("added", "changed", "deleted"):
        paths = [change.path for change in net_changes if classify_change(change) == kind]
        paths_by_label[f"Files {kind}"] = paths
    paths_by_label["Of those, uncertain who changed"] = [
        sequence[0].path
        for sequence in sequences
        if any(change.author == "unknown" for change in sequence)
    ]
    paths_by_label["Changed by you or others"] = [
        sequence[0].path for sequence in change_reader.list_other_changes()
    ]
    facts = {
        label: _format_names(list(dict.fromkeys(paths))) for label, paths in paths_by_label.items()
    }
    if not net_changes:
        facts["Files changed"] = "None by the agent."
    return facts


def _format_names(names: list[str]) -> str:
    return format_list(names, _MAX_NAME_COUNT)
