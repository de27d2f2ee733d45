"""The table of a run's turns, as records, as text and as HTML."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from html import escape
from itertools import groupby
from typing import Any

from wad_magic.checkpoints.file_changes import FileChangeReader
from wad_magic.checkpoints.turns import Turn, TurnHistory
from wad_magic.descriptions.scores import compute_spread, format_evaluation, format_score
from wad_magic.errors import UserError
from wad_magic.journal.events import EvaluationResult
from wad_magic.util.formatting import (
    format_count,
    format_dollars,
    format_duration,
    format_list,
    format_variable_changes,
)
from wad_magic.util.text import get_first_line

_MAX_RECENT_TURN_COUNT = 40
_MAX_SUMMARY_LENGTH = 160
_BOLD_PATTERN = re.compile(r"(?<!\S)\*\*(\w[^*]*)\*\*")
# Markdown's heading markers, code fences and table rows.
_BLOCK_MARKUP_PATTERN = re.compile(r"^ *(?:#+ |```.*|\|.*\| *$)", re.MULTILINE)
_HEADINGS = ("Turn", "What happened", "Score", "Outcome", "Changed", "Time", "Cost")


@dataclass(frozen=True)
class TurnRow:
    """A turn, with the paths that it changed."""

    turn: Turn
    paths: list[str]
    is_best: bool

    @property
    def is_idle(self) -> bool:
        return self.turn.author == "agent" and not (self.turn.call_count or self.turn.evaluation)

    @property
    def flags(self) -> list[str]:
        turn = self.turn
        flags = {
            "not saved": "files" in turn.failures or "files" not in turn.revisions_after,
            "variables not saved": "variables" in turn.failures,
            "best": self.is_best,
            "rolled back": not (turn.is_kept or self.is_idle),
        }
        return [flag for flag, is_set in flags.items() if is_set]

    def to_record(self) -> dict[str, Any]:
        """Return the row as `wad_magic.turns` exposes it."""
        turn = self.turn
        evaluation = turn.evaluation or EvaluationResult()
        return {
            "turn": turn.number,
            "author": turn.author,
            "summary": turn.summary,
            "score": evaluation.score,
            "spread": compute_spread(evaluation),
            "standing": evaluation.standing,
            "check": evaluation.passed,
            "best": self.is_best,
            "kept": turn.is_kept,
            "changed": [*self.paths, *turn.variable_changes],
            "touched": list(evaluation.changed_dependencies),
            "calls": turn.call_count,
            "started": datetime.fromtimestamp(turn.start_time),
            "seconds": turn.duration_seconds,
            "cost": turn.usd,
        }

    def to_line(self, max_summary_length: int = 60) -> str:
        """Return the row as one line of text."""
        turn = self.turn
        details = []
        if turn.call_count:
            details.append(format_count(turn.call_count, "call"))
        if self.paths:
            is_agent = turn.author == "agent"
            details.append("files changed" if is_agent else format_list(self.paths, 5))
        details += format_variable_changes(turn.variable_changes, turn.has_more_variables)
        if turn.evaluation:
            details.append(format_evaluation(turn.evaluation))
        details += self.flags
        start_time = f"{datetime.fromtimestamp(turn.start_time):%H:%M:%S}"
        line = f"{turn.number:>4}  {start_time}  {get_first_line(turn.summary, max_summary_length)}"
        if any(details):
            line += f"  [{', '.join(filter(None, details))}]"
        return line


def build_rows(history: TurnHistory, change_reader: FileChangeReader | None) -> list[TurnRow]:
    """Return a row for each turn. Without `change_reader`, the rows have no paths."""
    return [
        TurnRow(turn, _list_changed_paths(turn, change_reader), turn.number == history.best_turn)
        for turn in history.turns
    ]


def format_recent_turns(history: TurnHistory) -> str:
    """Return a line for each of the latest turns that made a tool call, for the agent."""
    rows = [row for row in build_rows(history, None) if row.turn.call_count]
    recent_rows = rows[-_MAX_RECENT_TURN_COUNT:]
    return "\n".join(row.to_line(_MAX_SUMMARY_LENGTH).strip() for row in recent_rows)


def format_html_table(rows: list[TurnRow]) -> str:
    """Return `rows` as a scrollable table, with consecutive idle turns collapsed into one row."""
    header = _render_row("th", _HEADINGS)
    body = "".join(_render_body_rows(rows))
    return (
        '<div class="tex2jax_ignore mathjax_ignore" style="max-height:45em;overflow:auto">'
        f"<table><thead>{header}</thead><tbody>{body}</tbody></table></div>"
    )


def _list_changed_paths(turn: Turn, change_reader: FileChangeReader | None) -> list[str]:
    if not change_reader:
        return []
    try:
        return [changes[0].path for changes in change_reader.list_turn_changes(turn)]
    except UserError:  # The turn's change sets are missing, so its paths are unknown.
        return ["files"]


def _render_body_rows(rows: list[TurnRow]) -> Iterator[str]:
    for is_idle, group in groupby(rows, lambda row: row.is_idle):
        consecutive_rows = list(group)
        if is_idle and len(consecutive_rows) > 1:
            yield _render_row("td", _format_idle_cells(consecutive_rows))
        else:
            for row in consecutive_rows:
                style = "font-weight:bold" if row.is_best else ""
                yield _render_row("td", _format_cells(row), style)


def _render_row(tag: str, texts: tuple[str, ...], style: str = "") -> str:
    start_tag = f'<{tag} style="text-align:left;vertical-align:top;{style}">'
    cells = "".join(f"{start_tag}{escape(text)}</{tag}>" for text in texts)
    return f"<tr>{cells}</tr>"


def _format_cells(row: TurnRow) -> tuple[str, ...]:
    """Return the text of `row` for each of `_HEADINGS`."""
    turn = row.turn
    evaluation = turn.evaluation or EvaluationResult()
    plain_summary = _BOLD_PATTERN.sub(r"\1", _BLOCK_MARKUP_PATTERN.sub("", turn.summary))
    outcomes = [*row.flags, format_evaluation(evaluation, with_score=False)]
    variable_changes = format_variable_changes(turn.variable_changes, turn.has_more_variables)
    return (
        str(turn.number),
        get_first_line(" ".join(plain_summary.split()), _MAX_SUMMARY_LENGTH),
        "" if evaluation.score is None else format_score(evaluation),
        ", ".join(filter(None, outcomes)),
        format_list([*variable_changes, *row.paths], 4),
        *_format_totals([row]),
    )


def _format_idle_cells(rows: list[TurnRow]) -> tuple[str, ...]:
    number_range = f"{rows[0].turn.number}\u2013{rows[-1].turn.number}"
    summary = f"{format_count(len(rows), 'idle turn')}. {get_first_line(rows[-1].turn.summary)}"
    return (number_range, summary, "", "", "", *_format_totals(rows))


def _format_totals(rows: list[TurnRow]) -> tuple[str, str]:
    """Return the total duration and cost of `rows`, each as "" if it is zero."""
    seconds = sum(row.turn.duration_seconds for row in rows)
    usd = sum(row.turn.usd for row in rows)
    duration = format_duration(seconds) if seconds else ""
    cost = format_dollars(usd) if usd else ""
    return duration, cost
