"""The report's transcript: each turn, with its tool calls as cells that `replay.py` can run."""

import base64
import json
from collections.abc import Iterator
from html import escape
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from wad_magic.checkpoints.turns import TurnHistory
from wad_magic.journal import events as ev
from wad_magic.journal.event_store import EventStore
from wad_magic.reporting.feed import (
    CallEntry,
    FeedBuilder,
    FeedEntry,
    NoticeEntry,
    TextEntry,
    build_finished_entries,
)
from wad_magic.reporting.notebook_cells import (
    Cell,
    create_code_cell,
    create_html_cell,
    create_image_cell,
)
from wad_magic.util import markup
from wad_magic.util.text import get_first_line, truncate_middle

# These totals are shared by all steps, so that a browser can open the report of any run.
_MAX_TOTAL_TEXT_LENGTH = 6_000_000
_MAX_TOTAL_PLOT_BYTES = 15_000_000
_MIN_TEXT_LENGTH = 300
_MAX_LINE_LENGTH = 200
_SETUP_CELL_COUNT = 2
_INTRODUCTION = (
    "<p>Run All does the agent's work again, in a scratch copy of the files and variables from "
    "before the run. It leaves your own alone.</p>"
)
_ROUTINE_EVENT_TYPES = (
    ev.TurnStarted,
    ev.TurnEnded,
    ev.MessageSent,
    ev.RequestCharged,
    ev.RunEnded,
    ev.ReportWritten,
)


class _TurnEvents(NamedTuple):
    """The events from the start of one turn to the start of the next."""

    number: int
    events: list[ev.Event]


class TranscriptBuilder:
    """Builds the transcript once. Consecutive idle turns are collapsed into one line."""

    def __init__(
        self, event_store: EventStore, store_directory: Path, history: TurnHistory
    ) -> None:
        self._event_store = event_store
        self._store_directory = store_directory
        self._history = history
        self._feed_builder = FeedBuilder()
        text_count = 2 * event_store.run.progress.step_count + 1
        self._max_text_length = max(_MIN_TEXT_LENGTH, _MAX_TOTAL_TEXT_LENGTH // text_count)
        self._remaining_plot_bytes = _MAX_TOTAL_PLOT_BYTES
        self._cells: list[Cell] = []
        self._cells_with_plots: list[tuple[Cell, ev.CallFinished]] = []
        self._pending_heading = ""
        self._pending_html: list[str] = []
        self._inputs_by_call_id: dict[str, ev.ContentBlock] = {}
        self._returned_names: list[str] = []  # The `returns` argument of the running call.
        self._jobs: dict[int, ev.JobQueued] = {}
        self._returned_names_by_job: dict[int, list[str]] = {}
        self._has_diverged = False  # The state has a change that no cell reproduces.

    def build_cells(self) -> list[Cell]:
        self._add_setup_cells()
        for is_idle, group in groupby(self._read_turns(), _is_idle_turn):
            turns = list(group)
            if is_idle and len(turns) > 1:
                self._add_idle_turns(turns[0].number, turns[-1].number)
            else:
                for turn in turns:
                    self._add_turn(turn)
        self._flush_html()
        # Add the latest plots first, since they matter most if not all of them fit.
        for cell, result in reversed(self._cells_with_plots):
            cell["outputs"].extend(self._build_plot_outputs(result))
        return self._cells

    def _read_turns(self) -> Iterator[_TurnEvents]:
        turn = _TurnEvents(0, [])
        for event in self._event_store.journal.read_recent_events(since=ev.RunStarted):
            if isinstance(event, ev.TurnStarted):
                if event.number >= len(self._history.turns):
                    break  # The turn started while the report was being written.
                yield turn
                turn = _TurnEvents(event.number, [])
            turn.events.append(event)
        yield turn

    def _add_setup_cells(self) -> None:
        initial_turn = self._history.turns[0]
        revisions = initial_turn.scored_revisions or initial_turn.revisions_after
        source = (
            "from wad_magic.replay import begin\n\n"
            "begin(\n"
            f"    {str(self._store_directory)!r},\n"
            f"    {self._event_store.run.working_directory!r},\n"
            f"    {revisions!r},\n"
            ")"
        )
        self._add_cell(create_html_cell(_INTRODUCTION, "## Transcript"))
        self._add_cell(create_code_cell(source))

    def _add_idle_turns(self, first_number: int, last_number: int) -> None:
        summary = get_first_line(self._history.turns[last_number].summary, _MAX_LINE_LENGTH)
        self._pending_html.append(
            f"<p><i>Turns {first_number} to {last_number} were idle.</i> "
            f"{escape(summary, quote=False)}</p>"
        )

    def _add_turn(self, turn: _TurnEvents) -> None:
        self._flush_html()
        self._pending_heading = f"### Turn {turn.number}" if turn.number else ""
        for event in turn.events:
            for entry in build_finished_entries(self._feed_builder, [event]):
                self._add_entry(entry)
            self._track_state(event)

    def _add_entry(self, entry: FeedEntry) -> None:
        match entry:
            case TextEntry():
                text = truncate_middle(entry.text, self._max_text_length)
                self._pending_html.append(markup.render_markdown(text))
            case NoticeEntry():
                text = escape(truncate_middle(entry.text, self._max_text_length), quote=False)
                prefix = "<b>You:</b> " if entry.kind == "user" else ""
                self._pending_html.append(f"<blockquote>{prefix}{text}</blockquote>")
            case CallEntry():
                assert entry.result
                self._add_call(entry, entry.result)

    def _add_call(self, call: CallEntry, result: ev.CallFinished) -> None:
        """Add a code cell for a call that can be replayed, and a description for any other."""
        output = truncate_middle(result.diff or call.output, self._max_text_length)
        source = self._build_replay_source(call, result)
        if not source:
            self._add_call_description(call, result, output)
            return
        cell = create_code_cell(source, output, result.failed)
        self._add_cell(cell)
        if result.plots or result.charts:
            self._cells_with_plots.append((cell, result))

    def _add_call_description(self, call: CallEntry, result: ev.CallFinished, output: str) -> None:
        subject = escape(get_first_line(call.subject, _MAX_LINE_LENGTH))
        status = " (failed)" if result.failed else ""
        self._pending_html.append(
            f"<p><b>{escape(call.name)}</b> <code>{subject}</code>{status}</p>"
        )
        if result.failed or call.name in ("job", "restore") or call.language:
            self._pending_html.append(markup.render_plain_text(output))
        if call.name == "jobs":  # Its plots appear with the result of their job.
            return
        for name in result.plots:
            image = self._event_store.read_plot(name)
            if image and self._reserve_plot_bytes(len(image)):
                image_format = name.rpartition(".")[2]
                self._add_cell(create_image_cell(image, image_format, "What the agent looked at"))

    def _build_replay_source(self, call: CallEntry, result: ev.CallFinished) -> str:
        """Return the source that replays `call`, or "" if Run All need not repeat it."""
        if call.name in ("write", "edit") and not result.failed:
            path = get_first_line(call.subject, _MAX_LINE_LENGTH)
            return f"%replay {call.name} {call.id}  # {path}"
        if call.name == "job" and (job := self._jobs.get(call.input["number"])):
            if result.failed:
                action = "skip"
            elif job.language == "python":
                action = " ".join(["job", *self._returned_names_by_job[job.number]])
            else:
                action = "job-bash"
            return f"%%replay {action}\n{job.text}"
        if not call.language or call.input.get("background") or not call.subject.strip():
            return ""
        action = "skip" if result.is_incomplete else call.language
        return f"%%replay {action}\n{call.subject}"

    def _track_state(self, event: ev.Event) -> None:
        """Record the jobs, and load a checkpoint wherever a replay would diverge from the run."""
        match event:
            case ev.ReplyReceived():
                self._inputs_by_call_id = {
                    block["id"]: block["input"] for block in event.content if "input" in block
                }
            case ev.CallStarted():
                names = self._inputs_by_call_id.get(event.id, {}).get("returns")
                self._returned_names = names if isinstance(names, list) else []
            case ev.JobQueued() if not event.is_trial:
                self._jobs[event.number] = event
                self._returned_names_by_job[event.number] = self._returned_names
            case ev.ProtectedChangesReverted() | ev.KernelCrashed():
                self._has_diverged = True
            case ev.CellsExecuted() if len(self._cells) > _SETUP_CELL_COUNT:
                self._has_diverged = True
            case ev.CheckpointRestored():
                self._add_state_cell(event.revisions)
            case ev.CheckpointSaved() if event.number and event.author != "undo":
                if self._has_diverged or event.author != "agent":
                    self._add_state_cell(event.revisions)

    def _add_state_cell(self, revisions: ev.Revisions) -> None:
        self._has_diverged = False
        self._add_cell(create_code_cell(f"%replay state {json.dumps(revisions)}"))

    def _add_cell(self, cell: Cell) -> None:
        self._flush_html()
        self._cells.append(cell)

    def _flush_html(self) -> None:
        """Move the pending heading and HTML into a cell."""
        if self._pending_html or self._pending_heading:
            self._cells.append(create_html_cell("".join(self._pending_html), self._pending_heading))
        self._pending_heading = ""
        self._pending_html = []

    def _build_plot_outputs(self, result: ev.CallFinished) -> Iterator[dict[str, Any]]:
        for name in (*result.plots, *result.charts):
            path = self._event_store.get_plot_path(name)
            if path.exists() and self._reserve_plot_bytes(path.stat().st_size):
                bundle = _read_mime_bundle(path)
            else:
                bundle = {"text/plain": f"[No room for the plot {path}]"}
            yield {"output_type": "display_data", "data": bundle, "metadata": {}}

    def _reserve_plot_bytes(self, byte_count: int) -> bool:
        """Deduct `byte_count` from the total for plots, or return False if it does not fit."""
        if byte_count > self._remaining_plot_bytes:
            return False
        self._remaining_plot_bytes -= byte_count
        return True


def _is_idle_turn(turn: _TurnEvents) -> bool:
    return all(
        isinstance(event, _ROUTINE_EVENT_TYPES)
        or (isinstance(event, ev.ReplyReceived) and event.settled and not event.refusal)
        for event in turn.events
    )


def _read_mime_bundle(path: Path) -> dict[str, Any]:
    """Return the display data for the stored chart or image at `path`."""
    if path.suffix == ".json":
        return {
            "text/plain": "[A chart. To see it, trust this notebook.]",
            **json.loads(path.read_bytes()),
        }
    return {f"image/{path.suffix[1:]}": base64.b64encode(path.read_bytes()).decode()}
