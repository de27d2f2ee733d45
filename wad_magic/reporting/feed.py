"""Converting journal events to the entries that the feed, the log and the report show."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from wad_magic.descriptions.run_status import (
    OVERRUN_MESSAGE,
    format_pause_headline,
    format_restore_hint,
    format_reverted_changes,
)
from wad_magic.descriptions.scores import format_evaluation
from wad_magic.journal import events as ev
from wad_magic.journal.conversation import create_text_block, extract_text, filter_blocks
from wad_magic.tools.registry import TOOL_CLASSES
from wad_magic.util.formatting import format_list, format_variable_changes


@dataclass(frozen=True)
class TextEntry:
    """A text block or a thinking block of a reply."""

    text: str
    thinking: bool = False


@dataclass(frozen=True)
class CallEntry:
    """A tool call, with its result once it has one."""

    id: str
    name: str
    input: ev.ContentBlock
    result: ev.CallFinished | None = None

    @property
    def subject(self) -> str:
        """The code, command, path or pattern that the call is about."""
        tool = TOOL_CLASSES.get(self.name)
        argument_names = tool.get_argument_names() if tool else tuple(self.input)
        return str(self.input.get(argument_names[0], "")) if argument_names else ""

    @property
    def language(self) -> str:
        """The language of `subject`, or "" if it is not code."""
        tool = TOOL_CLASSES.get(self.name)
        return tool.language if tool else ""

    @property
    def output(self) -> str:
        return extract_text(self.result.content) if self.result else ""


@dataclass(frozen=True)
class NoticeEntry:
    """A line between steps: a message from the user, an evaluation, an error or a pause."""

    text: str
    kind: str = "note"


FeedEntry = TextEntry | CallEntry | NoticeEntry


class FeedBuilder:
    """Turns events into entries. A call appears twice: when it starts, and with its result."""

    def __init__(self) -> None:
        self._calls: dict[str, ev.ContentBlock] = {}

    def build_entries(self, event: ev.Event) -> Iterator[FeedEntry]:
        """Yield the entries for `event`. Pass the events in the order of the journal."""
        match event:
            case ev.ReplyReceived():
                calls = filter_blocks(event.content, "tool_use")
                self._calls = {call["id"]: call for call in calls}
                yield from _build_reply_entries(event)
            case ev.CallStarted() | ev.CallFinished() if call := self._calls.get(event.id):
                result = event if isinstance(event, ev.CallFinished) else None
                yield CallEntry(event.id, call["name"], call["input"], result)
            case ev.JobEnded():
                content = [create_text_block(event.text)]
                result = ev.CallFinished("", content, event.failed, event.seconds, event.plots)
                yield CallEntry(f"job-{event.number}", "job", {"number": event.number}, result)
            case ev.CheckpointSaved():
                yield from _build_checkpoint_entries(event)
            case _ if entry := _build_notice_entry(event):
                yield entry


def build_finished_entries(
    feed_builder: FeedBuilder, events: Iterable[ev.Event]
) -> Iterator[FeedEntry]:
    """Yield the entries for `events`, with each call only once, when it has its result."""
    for event in events:
        if not isinstance(event, ev.CallStarted):
            yield from feed_builder.build_entries(event)


def _build_reply_entries(reply: ev.ReplyReceived) -> Iterator[FeedEntry]:
    for block in reply.content:
        if text := block.get("text") or block.get("thinking"):
            yield TextEntry(text, thinking=block["type"] == "thinking")
    if reply.refusal:
        yield NoticeEntry(f"The model refused: {reply.refusal}", "error")
    if reply.broken_call:
        yield NoticeEntry("A call was not run: its arguments were not valid JSON.", "error")


def _build_checkpoint_entries(event: ev.CheckpointSaved) -> Iterator[NoticeEntry]:
    if event.variables:
        changes = format_variable_changes(event.variables, event.has_more_variables)
        yield NoticeEntry(f"Your variables changed. {'; '.join(changes)}")
    if evaluation := event.evaluation:
        kind = "error" if evaluation.passed is False else "note"
        yield NoticeEntry(format_evaluation(evaluation), kind)


def _build_notice_entry(event: ev.Event) -> NoticeEntry | None:
    """Return the line for `event`, or None if the feed omits it."""
    match event:
        case ev.TurnStarted(continuation=True):
            return NoticeEntry("Ok, keep working.", "continuation")
        case ev.MessageQueued():
            return NoticeEntry(event.text, "user")
        case ev.RequestFailed():
            return NoticeEntry(f"Request failed: {event.message}", "error")
        case ev.ConversationCompacted():
            return NoticeEntry("Compacted" if event.by_model else "Compacted without the model")
        case ev.RunPaused(cause="interrupt"):  # Jupyter also interrupts before a restart.
            return NoticeEntry("Paused: The kernel was interrupted.")
        case ev.RunPaused():
            return NoticeEntry(f"Paused: {format_pause_headline(event)}")
        case ev.ProtectedChangesReverted():
            return NoticeEntry(format_reverted_changes(event) + format_restore_hint(event), "error")
        case ev.DeadlineOverrun():
            return NoticeEntry(OVERRUN_MESSAGE)
        case ev.RunResumed():
            return NoticeEntry("Resumed")
        case ev.CheckpointRestored():
            return NoticeEntry(_describe_restore(event))
        case ev.KernelCrashed():
            return NoticeEntry("The kernel crashed, and a new one took over", "error")
    return None


def _describe_restore(event: ev.CheckpointRestored) -> str:
    if event.initiator == "agent":
        if not event.names:
            return f"The agent restored turn {event.target}"
        names = format_list([name or "." for name in event.names])
        return f"The agent restored {names} from turn {event.target}"
    if event.initiator != "keep_best":
        return f"Files put back by {event.command}"
    text = f"Rolled back to turn {event.target}, to keep the best"
    if event.changed:
        text += (
            f". Files: {format_list(list(event.changed))}. "
            f"To get one again: %wad undo {event.previous_checkpoint} NAME"
        )
    return text
