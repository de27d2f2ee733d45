"""Conversion of journals in earlier formats to the current format."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from wad_magic.journal import events as ev
from wad_magic.journal.conversation import extract_text

_RENAMED_FORMAT_1_TAGS = {
    "Steered": "SteeringChanged",
    "Said": "MessageQueued",
    "Noted": "NoteQueued",
    "Sent": "MessageSent",
    "Stripped": "ConversationStripped",
    "ConversationStarted": "PromptSet",
}
# Format 1 stored sentences instead of causes. The first matching pattern gives the cause, and its
# group, if it has one, the detail. The patterns match stored text, so they must not change.
_PAUSE_CAUSE_PATTERNS = {
    "user": r"You paused it",
    "interrupt": r"You interrupted",
    "unload": r"The extension was unloaded",
    "shutdown": r"The kernel was shut down",
    "kernel_lost": r"The kernel stopped",
    "budget": r"The budget is spent \((.*)\)\. Raise",
    "too_large": r"The request is still too large after three compactions \((.*)\)\. Try",
    "no_access": r"The first request was refused \((.*)\)\. Check",
    "requests_fail": r"Requests keep failing \((.*)\)\. Try",
    "crashes": r"The kernel crashed\. That makes",
    "cannot_recover": r"The kernel crashed\. (.*) Carry on",
    "fault": r"(?:wad_magic hit [^\n]*\n)?(.*)",
}
_BLOCKER_PATTERNS = {
    "": r"$",
    "pause": r"It was paused",
    "no_kernel": r"No kernel",
    "request": r"Its last request failed \((.*)\)\.",
    "journal": r"(.*)",
}
# Formats 1 and 2 stored `is_incomplete` and a trial's score only in the text of the result.
_INCOMPLETE_CALL_PATTERN = re.compile(
    r"^\[(Timed out|Interrupted by|The kernel died|Not run)"
    r"|The kernel is restarting|must not be written",
    re.MULTILINE,
)
_TRIAL_SCORE_PATTERN = re.compile(r"^The score is (-?[\d.]+(?:e[-+]\d+)?)$", re.MULTILINE)

_StoredEvent = dict[str, Any]
"""An event as decoded JSON, with its stored tag and field names."""


def upgrade_lines(version: int, lines: Iterable[bytes]) -> Iterator[bytes]:
    """Yield `lines`, which have format `version`, in the current format.

    A partially written last line is omitted.
    """
    stored_events: Iterable[_StoredEvent] = (
        msgspec.json.decode(line) for line in lines if line.endswith(b"\n")
    )
    if version == 1:
        stored_events = _Format1Upgrader().upgrade_events(stored_events)
    for stored_event in stored_events:
        _upgrade_format_2_event(stored_event)
        event = msgspec.convert(stored_event, ev.EVENT_CLASSES[stored_event["type"]])
        yield msgspec.json.encode(event) + b"\n"


def _upgrade_format_2_event(event: _StoredEvent) -> None:
    """Convert `event` from format 2 to format 3 in place."""
    match event["type"]:
        case "Saved":
            entries = event.get("variables", [])
            event["variables"] = dict(entry.split(": ", 1) for entry in entries if ": " in entry)
            event["has_more_variables"] = "…" in entries
        case "CallFinished" if event.get("failed"):
            text = extract_text(event["content"])
            event["is_incomplete"] = bool(_INCOMPLETE_CALL_PATTERN.search(text))
        case "JobQueued":
            event["is_trial"] = event["text"] == "# A trial of the proposed cells"
        case "JobEnded":
            if scores := _TRIAL_SCORE_PATTERN.findall(event["text"]):
                event["score"] = float(scores[-1])


class _Format1Upgrader:
    """Converts the events of one journal from format 1 to format 2."""

    def __init__(self) -> None:
        self._checkpoint_number = 0
        self._turn_revisions: ev.Revisions = {}
        self._working_directory = ""
        self._change_set_counts = Counter[str]()  # By working directory.
        self._status_call_ids: set[str] = set()

    def upgrade_events(self, events: Iterable[_StoredEvent]) -> Iterator[_StoredEvent]:
        """Yield `events`, which are modified in place, and the checkpoints that they imply."""
        for event in events:
            tag = event["type"]
            if tag == "Snapshot":
                continue
            if tag in ("TurnStarted", "TurnSplit", "Kept", "Undone"):
                self._checkpoint_number += 1
                self._turn_revisions = {}
            if tag == "Undone":  # Format 2 has a separate event for the state before an undo.
                yield self._create_undo_checkpoint(event)
            self._upgrade_checkpoint_fields(tag, event)
            self._upgrade_other_fields(tag, event)
            event["type"] = _RENAMED_FORMAT_1_TAGS.get(event["type"], event["type"])
            yield event

    def _create_undo_checkpoint(self, undo_event: _StoredEvent) -> _StoredEvent:
        return {
            "type": "Saved",
            "number": self._checkpoint_number,
            "author": "undo",
            "parts": self._allocate_revisions(undo_event["checkpoint"]),
            "at": undo_event["at"],
        }

    def _upgrade_checkpoint_fields(self, tag: str, event: _StoredEvent) -> None:
        match tag:
            case "RunStarted":
                self._checkpoint_number = 0
                self._turn_revisions = {}
                self._working_directory = event["folder"]
            case "TurnStarted" | "TurnSplit":
                event.update(type="TurnStarted", number=self._checkpoint_number)
            case "Checkpointed":
                self._turn_revisions = self._allocate_revisions(event["checkpoint"])
                event["verdict"] = None
                author = "agent" if event["turn"] else "user"
                _convert_to_checkpoint(event, event["turn"], author, self._turn_revisions)
            case "Judged":
                event["verdict"] = event.copy()
                _convert_to_checkpoint(event, event["turn"], "agent", self._turn_revisions)
            case "Kept":
                revisions = self._allocate_revisions(event["checkpoint"])
                _convert_to_checkpoint(event, self._checkpoint_number, "user", revisions)
            case "Undone":
                event["parts"] = self._allocate_revisions(event["restored"])

    def _upgrade_other_fields(self, tag: str, event: _StoredEvent) -> None:
        match tag:
            case "Paused":
                sentence = event["reason"]
                event["cause"], event["detail"] = _parse_cause(sentence, _PAUSE_CAUSE_PATTERNS)
            case "RunEnded":
                sentence = event.get("detail", "")
                event["hindrance"], event["detail"] = _parse_cause(sentence, _BLOCKER_PATTERNS)
            case "Sent":
                event["messages"] = event.get("said", 0)
                event["notes"] = event.get("noted", 0)
                event["blocks"] = [text for text in (event.get("briefing"), event["text"]) if text]
            case "Replied":
                self._status_call_ids = {
                    block["id"]
                    for block in event["content"]
                    if block.get("name") == "work_mode_status"
                }
            case "CallStarted":
                event["is_work"] = event["id"] not in self._status_call_ids

    def _allocate_revisions(self, commit_id: str) -> ev.Revisions:
        """Return the revision that `files/git_migration.py` gives the next commit, `commit_id`."""
        self._change_set_counts[self._working_directory] += 1
        return {"files": f"{self._change_set_counts[self._working_directory]}:{commit_id}"}


def _convert_to_checkpoint(
    event: _StoredEvent, number: int, author: str, revisions: ev.Revisions
) -> None:
    event.update(type="Saved", number=number, author=author, parts=revisions)


def _parse_cause(sentence: str, patterns: dict[str, str]) -> tuple[str, str]:
    """Return `(cause, detail)` for the first of `patterns` that matches `sentence`."""
    for cause, pattern in patterns.items():
        if match := re.match(pattern, sentence, re.DOTALL):
            return cause, "".join(match.groups())
    raise ValueError(f"No cause matches the sentence {sentence!r}")
