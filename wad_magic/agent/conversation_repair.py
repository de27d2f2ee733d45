"""Changing the conversation when a failed request or an unusable reply requires it."""

from wad_magic.agent import prompts
from wad_magic.agent.compaction import Compactor
from wad_magic.journal import events as ev
from wad_magic.journal.conversation import filter_blocks
from wad_magic.journal.event_store import EventStore
from wad_magic.model.failures import FailureKind, RequestError
from wad_magic.model.reply import LENGTH_STOP_REASONS, ReplyAccumulator
from wad_magic.model.sanitize import sanitize_reply
from wad_magic.util.text import replace_surrogates

_FIRST_ESCALATION_COUNT = 3


class ConversationRepairer:
    """Receives every failure and reply, and counts the consecutive unusable ones."""

    def __init__(self, event_store: EventStore, compactor: Compactor) -> None:
        self._event_store = event_store
        self._compactor = compactor
        self._failure_count = 0
        self._broken_call_count = 0

    def handle_failure(self, failure: RequestError) -> bool:
        """Repair what may have caused `failure`. Return whether to retry without a delay."""
        conversation = self._event_store.state.conversation
        can_shrink = len(conversation.messages) > 1
        if failure.is_too_large or (failure.kind is FailureKind.BAD_HISTORY and can_shrink):
            self._event_store.emit_event(ev.RequestFailed(str(failure), 0.0))
            if not failure.is_too_large and (conversation.has_thinking or conversation.image_count):
                self._event_store.emit_event(
                    ev.ConversationStripped(includes_images=not conversation.has_thinking)
                )
            else:
                self._compactor.require_compaction(failure)
            return True
        if not failure.may_depend_on_request or self._compactor.apply_fallback_summary():
            return False
        self._failure_count += 1
        if _should_escalate(self._failure_count):
            self._event_store.emit_event(ev.NoteQueued(prompts.REPLIES_LOST))
            if self._failure_count > _FIRST_ESCALATION_COUNT and can_shrink:
                self._compactor.schedule_fallback_summary()
        return False

    def record_reply(self, reply: ReplyAccumulator) -> ev.ReplyReceived:
        """Journal the usable content of `reply`, and queue a note about any unusable content."""
        stop_reason = reply.stop_reason
        conversation = self._event_store.state.conversation
        self._compactor.record_success(reply.usage.prompt)
        self._failure_count = 0
        self._broken_call_count = self._broken_call_count + 1 if reply.has_broken_call else 0
        # A context that fills during a tool call may yield invalid JSON and no length stop reason.
        is_context_full = stop_reason == "model_context_window_exceeded"
        if is_context_full or _should_escalate(self._broken_call_count):
            self._compactor.require_compaction()
        note = _explain_unusable_content(reply)
        if note:
            self._event_store.emit_event(ev.NoteQueued(note))
        content = sanitize_reply(reply.content, conversation)
        refusal = ""
        if stop_reason == "refusal":
            refusal = replace_surrogates(reply.explanation or "No reason was given.")
        event = ev.ReplyReceived(
            content,
            stop_reason,
            context_tokens=reply.usage.total or conversation.token_count,
            settled=not (note or stop_reason == "pause_turn" or filter_blocks(content, "tool_use")),
            refusal=refusal,
            broken_call=reply.has_broken_call,
        )
        self._event_store.emit_event(event)
        return event


def _should_escalate(consecutive_count: int) -> bool:
    """Return whether `consecutive_count` is 3, 6, 12, 24 and so on."""
    quotient, remainder = divmod(consecutive_count, _FIRST_ESCALATION_COUNT)
    return remainder == 0 and quotient.bit_count() == 1


def _explain_unusable_content(reply: ReplyAccumulator) -> str:
    """Return the note that tells the model which part of `reply` was dropped, if any was."""
    if reply.stop_reason in LENGTH_STOP_REASONS:
        return prompts.REPLY_TRUNCATED
    if reply.stop_reason == "schema_enforcement_failed":
        return prompts.REPLY_DISCARDED
    return prompts.BROKEN_CALL if reply.has_broken_call else ""
