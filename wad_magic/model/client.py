"""One request to the model: its budget check, its body, its stream and its cost."""

import re
import traceback
from collections import Counter
from typing import Any

from wad_magic.descriptions.run_status import format_cost
from wad_magic.errors import UserError
from wad_magic.journal import events as ev
from wad_magic.journal.conversation import Message
from wad_magic.journal.event_store import EventStore, RunInterrupted
from wad_magic.journal.runtime_status import RuntimeStatus
from wad_magic.model.caching import CacheTtlSelector, build_cached_prompt
from wad_magic.model.catalog import ModelInfo, get_model_info
from wad_magic.model.connection import Connection, EncodedRequest
from wad_magic.model.failures import (
    PERSISTENT_FAILURE_CAUSES,
    FailureKind,
    RequestError,
    classify_error,
)
from wad_magic.model.reply import ReplyAccumulator
from wad_magic.model.stream_errors import StallError, StreamError
from wad_magic.redaction import Redactor
from wad_magic.settings import Wad
from wad_magic.util.loggers import get_logger

_EAGER_STREAMING = "eager_input_streaming"
_INTERLEAVED_THINKING = "interleaved-thinking-2025-05-14"
# The optional features of a request, and the pattern of a server's rejection of each.
_FEATURE_REJECTION_PATTERNS = {
    _EAGER_STREAMING: re.compile(_EAGER_STREAMING),
    _INTERLEAVED_THINKING: re.compile(r"\bbeta\b|interleaved", re.IGNORECASE),
}
_REGIONAL_PRICE_FACTOR = 1.1
# Each stall extends the timeout by this multiple of `Wad.stall_seconds`. With the default setting,
# one extension covers the longest reply.
_STALL_EXTENSION_FACTOR = 3
_CACHE_REFRESH_SECONDS_1H = 3400.0
_CACHE_REFRESH_SECONDS_5M = 270.0
_logger = get_logger(__name__)


class ModelClient:
    """The client for the run's model. Construction raises `UserError` without credentials."""

    def __init__(
        self,
        event_store: EventStore,
        runtime_status: RuntimeStatus,
        settings: Wad,
        redactor: Redactor,
    ) -> None:
        self._event_store = event_store
        self._runtime_status = runtime_status
        self._settings = settings
        self._redactor = redactor
        self._ttl_selector = CacheTtlSelector()
        self._connection = Connection(settings)
        self._may_reconnect = False
        self._described_models: dict[str, ModelInfo] = {}
        self._rejected_features: set[str] = set()
        self._stall_counts = Counter[str]()  # By the type of the block in which the reply stalled.
        self._max_tokens_override = 0
        # The context size that the server named in its last overflow error.
        self.reported_context_window: int | None = None
        self.last_request_time = 0.0
        self.sent_bytes = 0  # The size of the last request.

    @property
    def info(self) -> ModelInfo:
        name = self._event_store.run.options.model
        return self._described_models.get(name) or get_model_info(name)

    def measure_request_bytes(self, messages: list[Message]) -> int:
        return len(self._build_request(messages).encoded_body)

    async def request_reply(self, messages: list[Message], show: bool = True) -> ReplyAccumulator:
        """Make one attempt, and return a complete reply or raise `RequestError`.

        With `show`, the reply is shown as it streams. If the server rejects an optional feature,
        the request is repeated without it. Raises `RunInterrupted` if the budget is spent.
        """
        run = self._event_store.state.active_run
        if run and run.has_spent_budget(run.options.budget):
            raise RunInterrupted(ev.RunPaused("budget", format_cost(run)))
        await self._prepare_connection()
        try:
            return await self._send_request(messages, show)
        except RequestError as failure:
            is_persistent = failure.kind in PERSISTENT_FAILURE_CAUSES
            self._may_reconnect = is_persistent or not self._event_store.run.failures.has_access
            features = _find_rejected_features(failure)
            if not is_persistent or features <= self._rejected_features:
                raise
            self._rejected_features |= features
        return await self.request_reply(messages, show)

    def plan_cache_refreshes(self) -> tuple[int, float]:
        """Return how many cache reads cost less than a rewrite, and their interval in seconds."""
        tokens = self._event_store.state.conversation.token_count
        if self._ttl == "1h":
            write_usage = ev.Usage(cache_write=tokens, cache_write_1h=tokens)
            interval = _CACHE_REFRESH_SECONDS_1H
        else:
            write_usage = ev.Usage(cache_write=tokens)
            interval = _CACHE_REFRESH_SECONDS_5M
        write_cost = self.info.calculate_cost(write_usage)
        read_cost = self.info.calculate_cost(ev.Usage(cache_read=tokens))
        # A thinking budget rules out a reply of one token.
        can_refresh = self.info.thinking_type == "adaptive" and self.last_request_time
        if write_cost and read_cost and can_refresh:
            return int(write_cost / read_cost) - 1, interval
        return 0, interval

    async def refresh_cache(self) -> None:
        """Extend the lifetime of the cached conversation by requesting a reply of one token."""
        messages = self._event_store.state.conversation.messages
        if messages[-1]["role"] == "assistant":
            messages = messages[:-1]
        self._max_tokens_override = 1
        try:
            await self.request_reply(messages, show=False)
        finally:
            self._max_tokens_override = 0

    async def close(self) -> None:
        await self._connection.close()

    @property
    def _ttl(self) -> str:
        configured_ttl = str(self._settings.cache_ttl)
        return self._ttl_selector.ttl if configured_ttl == "auto" else configured_ttl

    async def _prepare_connection(self) -> None:
        # Reconnect only after a rejection, so that a key that a cell sets for itself is not used.
        if self._may_reconnect and self._connection.is_outdated:
            await self._replace_connection()
        self._may_reconnect = False
        inferred_info = self.info
        if inferred_info.id not in self._described_models:
            description = await self._connection.fetch_model_description(inferred_info.id)
            info = inferred_info.merge_description(description)
            self._described_models[inferred_info.id] = info
            # A date that follows from the model's name was shown when the run started.
            warning = "" if inferred_info.retirement_date else info.retirement_warning
            self._runtime_status.set_warning("retirement", warning)

    async def _replace_connection(self) -> None:
        old_connection = self._connection
        try:
            self._connection = Connection(self._settings)
        except UserError as error:
            raise RequestError(FailureKind.ACCESS, str(error)) from None
        self._described_models.clear()
        await old_connection.close()

    async def _send_request(self, messages: list[Message], show: bool) -> ReplyAccumulator:
        start_time = self._event_store.clock.get_time()
        self._ttl_selector.record_request(start_time)
        request = self._build_request(messages)
        reply = ReplyAccumulator()
        self.sent_bytes = len(request.encoded_body)
        self.last_request_time = start_time

        def handle_event(event: Any) -> None:
            text = reply.add_event(event)
            if show:
                self._show_event(event, text)

        def get_stall_seconds() -> float:
            stall_count = self._stall_counts[reply.current_block_type]
            return self._settings.stall_seconds * (1 + _STALL_EXTENSION_FACTOR * stall_count)

        try:
            await self._connection.stream_events(request, get_stall_seconds, handle_event)
            reply.assemble_content()
        except Exception as error:
            _release_stream(error)
            if isinstance(error, StreamError):
                raise self._record_failure(error, reply) from None
            raise
        finally:
            self._runtime_status.reply_deltas = []
            if reply.has_begun:
                seconds = self._event_store.clock.get_time() - start_time
                self._charge_request(request, reply, seconds)
        # A server that buffered one long tool input will do so again, so one extension is kept.
        self._stall_counts &= Counter(tool_use=1)
        return reply

    def _record_failure(self, error: StreamError, reply: ReplyAccumulator) -> RequestError:
        """Count a stall, and return the classified and redacted failure."""
        # A stall before the first event may be a gateway that buffers replies or a dead network,
        # so it extends the timeout only once.
        if isinstance(error, StallError) and (reply.has_begun or not self._stall_counts[""]):
            self._stall_counts[reply.current_block_type] += 1
        cause = error.__cause__ or error
        # `repr` would escape a secret, and the redactor would then not recognise it.
        _logger.debug("The request failed: %s: %s", type(cause).__name__, cause)
        failure = classify_error(error, reply.has_begun)
        failure.args = (self._redactor(str(failure)),)  # A gateway may echo the key.
        return failure

    def _charge_request(
        self, request: EncodedRequest, reply: ReplyAccumulator, seconds: float
    ) -> None:
        reply.usage, is_estimate = reply.meter.compute_usage(
            request, self._ttl, seconds, is_complete=bool(reply.stop_reason)
        )
        usd = self.info.calculate_cost(reply.usage)
        if usd and (reply.meter.is_us_only or self._connection.has_regional_premium(self.info)):
            usd *= _REGIONAL_PRICE_FACTOR
        self._event_store.emit_event(ev.RequestCharged(reply.usage, usd, is_estimate))
        self._ttl_selector.record_usage(reply.usage)

    def _build_request(self, messages: list[Message]) -> EncodedRequest:
        info = self.info
        max_tokens = (
            self._max_tokens_override
            or self._settings.max_output_tokens
            or info.choose_max_tokens(self.reported_context_window)
        )
        body = info.build_parameters(self._event_store.run.options.effort, max_tokens)
        body |= self._connection.build_parameters(info)
        body |= build_cached_prompt(self._event_store.state.conversation, messages, self._ttl)
        if info.family and _EAGER_STREAMING not in self._rejected_features:
            # Otherwise the server sends nothing for as long as the model writes one argument.
            body["tools"] = [tool | {_EAGER_STREAMING: True} for tool in body["tools"]]
        body["stream"] = True
        is_beta_rejected = _INTERLEAVED_THINKING in self._rejected_features
        if info.needs_interleaved_thinking_beta and not is_beta_rejected:
            return EncodedRequest(body, beta=_INTERLEAVED_THINKING)
        return EncodedRequest(body)

    def _show_event(self, event: dict[str, Any], text: str) -> None:
        if text:
            self._runtime_status.reply_deltas.append(text)
        match event.get("content_block"):
            case {"type": "text"}:
                self._runtime_status.set_activity("writing", "Writing")
            case {"type": "tool_use", "name": name}:
                self._runtime_status.set_activity("writing", f"Writing a call to {name}")


def _find_rejected_features(failure: RequestError) -> set[str]:
    patterns = _FEATURE_REJECTION_PATTERNS.items()
    return {feature for feature, pattern in patterns if pattern.search(str(failure))}


def _release_stream(error: Exception) -> None:
    """Clear the locals of the frames of `error`, which refer to the SDK's half-read stream.

    If the garbage collector finalized the stream, it could print "Exception ignored" in the user's
    cell. The traceback itself is preserved.
    """
    traceback.clear_frames(error.__traceback__)
    if error.__cause__:
        traceback.clear_frames(error.__cause__.__traceback__)
