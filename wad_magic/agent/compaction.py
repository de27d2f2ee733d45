"""Replacing a conversation that is too large, or that the server rejects, with a summary."""

from wad_magic.agent import prompts
from wad_magic.agent.briefing import BriefingBuilder
from wad_magic.agent.summarizer import MAX_SUMMARY_LENGTH, Summarizer, format_transcript
from wad_magic.checkpoints.turns import TurnHistory
from wad_magic.journal import events as ev
from wad_magic.journal.event_store import EventStore, RunInterrupted
from wad_magic.journal.runtime_status import RuntimeStatus
from wad_magic.model.client import ModelClient
from wad_magic.model.failures import FailureKind, RequestError
from wad_magic.model.sanitize import MAX_IMAGE_COUNT
from wad_magic.reporting import turn_table
from wad_magic.settings import COMPACT_AT_TOKENS, Wad
from wad_magic.util.text import replace_surrogates, truncate_middle

_API_BYTE_LIMIT = 32_000_000
_USABLE_FRACTION = 0.8  # Of each limit.
_BYTES_PER_TOKEN = 3  # An underestimate, so that a size derived from it is certain to fit.
_MIN_CAPACITY_BYTES = 1000
_MIN_SHRINK_FACTOR = 1.5  # An optional compaction must shrink the request by this factor.
_MAX_CONSECUTIVE_COUNT = 3


class Compactor:
    """Decides when to compact the conversation, and builds the message that replaces it.

    It remembers the size limits that the server's errors reveal, until the next start or resume.
    """

    def __init__(
        self,
        event_store: EventStore,
        runtime_status: RuntimeStatus,
        settings: Wad,
        model: ModelClient,
        briefing: BriefingBuilder,
    ) -> None:
        self._event_store = event_store
        self._runtime_status = runtime_status
        self._settings = settings
        self._model = model
        self._briefing = briefing
        self._state = event_store.state
        self._summarizer = Summarizer(event_store, runtime_status, model)
        self._is_required = False
        self._needs_fallback_summary = False
        self._fallback_summary = ""
        self._consecutive_count = 0  # Compactions since the last reply.
        self._can_send_conversation = True
        # If the requests for a summary fail, an optional compaction is deferred once, until an
        # ordinary reply shows that the cause is not an outage.
        self._is_deferred = False
        self._was_deferred = False
        self.reset_limits()

    def reset_limits(self) -> None:
        """Discard the limits that were inferred from rejected requests."""
        self._byte_limit = _API_BYTE_LIMIT
        self._inferred_token_limit: int | None = None
        self._model.reported_context_window = None

    @property
    def token_limit(self) -> int:
        """The size of the conversation at which it is compacted."""
        model_info = self._model.info
        configured_limit = self._settings.compact_at_tokens
        model_limits = [self._inferred_token_limit or model_info.context_window]
        # A user who has raised the setting has chosen to pay the price of a long context.
        if configured_limit <= COMPACT_AT_TOKENS and model_info.price_tier_threshold:
            model_limits.append(model_info.price_tier_threshold)
        usable_limits = [int(limit * _USABLE_FRACTION) for limit in model_limits if limit]
        return min([configured_limit, *usable_limits])

    def record_success(self, prompt_token_count: int) -> None:
        """Note an accepted request, and discard any inferred limit that its size disproves."""
        self._consecutive_count = 0
        self._fallback_summary = ""
        self._is_deferred = False
        if self._model.sent_bytes >= self._byte_limit:
            self._byte_limit = _API_BYTE_LIMIT
        if self._inferred_token_limit and prompt_token_count > self._inferred_token_limit:
            self._inferred_token_limit = None

    def require_compaction(self, failure: RequestError | None = None) -> None:
        """Force a compaction before the next request, and infer a limit from `failure`.

        Raises `RunInterrupted` if the request is still too large after repeated compactions.
        """
        self._is_required = True
        self._can_send_conversation = False
        if failure is None:
            return
        if failure.is_too_large and self._consecutive_count >= _MAX_CONSECUTIVE_COUNT:
            raise RunInterrupted(ev.RunPaused("too_large", str(failure)))
        if failure.kind is FailureKind.TOO_MANY_BYTES:
            self._byte_limit = min(self._byte_limit, self._model.sent_bytes)
        elif failure.kind is FailureKind.TOO_MANY_TOKENS:
            self._inferred_token_limit = (
                failure.context_window or self._state.conversation.token_count
            )
            self._model.reported_context_window = failure.context_window

    def schedule_fallback_summary(self) -> None:
        """Request one summary without applying it, which tests whether the server works."""
        self._needs_fallback_summary = True

    def apply_fallback_summary(self) -> bool:
        """Compact with the fallback summary, and return whether there was one.

        Call it when a request still fails although the server could write that summary.
        """
        if not self._fallback_summary:
            return False
        self._replace_conversation(self._fallback_summary, self._compute_capacity())
        return True

    async def compact_if_due(self) -> None:
        """Compact if that is required, requested by the user, or justified by the size."""
        needs_fallback_summary = self._needs_fallback_summary
        self._needs_fallback_summary = False
        if self._is_required and self._consecutive_count:
            # The previous compaction was insufficient, so halve the size without the model.
            self._replace_conversation("", self._compute_capacity() // 2**self._consecutive_count)
        elif self._is_required or self._state.compaction_focus is not None:
            summary = await self._request_summary()
            self._replace_conversation(summary, self._compute_capacity())
        elif not self._is_deferred and self._should_compact():
            await self._compact_or_defer()
        elif needs_fallback_summary:
            self._fallback_summary = await self._summarize_transcript()

    async def _compact_or_defer(self) -> None:
        summary = await self._request_summary()
        if summary or self._was_deferred or not self._summarizer.has_exhausted_retries:
            self._replace_conversation(summary, self._compute_capacity())
        else:
            self._is_deferred = True
            self._was_deferred = True
            self._can_send_conversation = True

    def _should_compact(self) -> bool:
        """Return whether the conversation is near a limit, and a compaction would help."""
        conversation = self._state.conversation
        messages = conversation.messages
        measure_bytes = self._model.measure_request_bytes
        if self._consecutive_count or not messages:
            return False
        if conversation.image_count >= MAX_IMAGE_COUNT * _USABLE_FRACTION:
            return True
        is_large = conversation.token_count >= self.token_limit
        # Measuring is slow, and only images approach the API's own byte limit.
        if not is_large and (conversation.image_count or self._byte_limit < _API_BYTE_LIMIT):
            is_large = measure_bytes(messages) >= self._byte_limit * _USABLE_FRACTION
        if not is_large:
            return False
        # The size of the first message approximates the size after a compaction.
        return measure_bytes(messages) >= _MIN_SHRINK_FACTOR * measure_bytes(messages[:1])

    def _replace_conversation(self, summary: str, capacity_bytes: int) -> None:
        """Journal the compaction. An empty `summary` is replaced with the transcript."""
        text = self._build_replacement(summary, capacity_bytes)
        self._event_store.emit_event(ev.ConversationCompacted(text, by_model=bool(summary)))
        self._is_required = False
        self._can_send_conversation = True
        self._summarizer.reset_failure_count()
        self._consecutive_count += 1
        self._fallback_summary = ""
        self._is_deferred = False
        self._was_deferred = False
        self._runtime_status.set_warning("compaction", "")

    def _build_replacement(self, summary: str, capacity_bytes: int) -> str:
        state = self._state
        if not summary:
            transcript = format_transcript(state.conversation.messages)
            summary = f"No summary could be written. The latest steps:\n{transcript}"
        summary = truncate_middle(summary, min(capacity_bytes // 4, MAX_SUMMARY_LENGTH))
        paragraphs = [
            prompts.COMPACTED,
            *map(prompts.format_user_message, state.conversation.user_messages),
            prompts.format_steering(state.rules, state.guides),
            f"<handover>\n{summary}\n</handover>",
            truncate_middle(self._format_turns(), capacity_bytes // 10),
            truncate_middle(self._briefing.build_text(), capacity_bytes // 6),
        ]
        return replace_surrogates(prompts.join_paragraphs(paragraphs))

    def _format_turns(self) -> str:
        table = turn_table.format_recent_turns(TurnHistory(self._event_store.journal))
        return f"<turns_so_far>\n{table}\n</turns_so_far>" if table else ""

    def _compute_capacity(self) -> int:
        """Return the bytes of messages that are certain to fit in a request."""
        limit = min(self._byte_limit * _USABLE_FRACTION, self.token_limit * _BYTES_PER_TOKEN)
        return max(_MIN_CAPACITY_BYTES, int(limit) - self._model.measure_request_bytes([]))

    async def _request_summary(self) -> str:
        """Return a summary of the conversation, or else of its transcript, or else ""."""
        if self._can_send_conversation:
            if summary := await self._summarizer.summarize_conversation(self._byte_limit):
                return summary
            self._can_send_conversation = False
        return await self._summarize_transcript()

    async def _summarize_transcript(self) -> str:
        return await self._summarizer.summarize_transcript(self._compute_capacity() // 2)
