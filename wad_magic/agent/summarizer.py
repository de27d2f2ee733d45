"""Requesting a summary of the conversation from the model."""

import json
from collections.abc import Iterator

from wad_magic.agent import prompts
from wad_magic.journal import events as ev
from wad_magic.journal.conversation import Message, create_text_block, extract_text, filter_blocks
from wad_magic.journal.event_store import EventStore
from wad_magic.journal.runtime_status import RuntimeStatus
from wad_magic.model.client import ModelClient
from wad_magic.model.failures import FailureKind, RequestError
from wad_magic.model.reply import LENGTH_STOP_REASONS
from wad_magic.util.text import truncate_middle

MAX_SUMMARY_LENGTH = 40_000
_MAX_TEXT_BLOCK_LENGTH = 2000
_MAX_TOOL_BLOCK_LENGTH = 1000
_MAX_FAILURE_COUNT = 8


class Summarizer:
    """Each summary is "" unless the model wrote a complete one.

    A `RequestError` that a retry may resolve propagates, up to `_MAX_FAILURE_COUNT` times.
    """

    def __init__(
        self, event_store: EventStore, runtime_status: RuntimeStatus, model: ModelClient
    ) -> None:
        self._state = event_store.state
        self._runtime_status = runtime_status
        self._model = model
        self._failure_count = 0
        self.has_exhausted_retries = False  # Whether that is why the last summary was empty.

    def reset_failure_count(self) -> None:
        self._failure_count = 0

    async def summarize_conversation(self, max_request_bytes: int) -> str:
        """Request a summary with the full conversation, which is cheap because it is cached."""
        messages = self._state.conversation.messages
        if messages[-1]["role"] == "user":
            messages = [*messages[:-1], self._build_request_message(*messages[-1]["content"])]
        else:
            messages = [*messages, self._build_request_message()]
        if self._model.measure_request_bytes(messages) >= max_request_bytes:
            return ""
        return await self._request_summary(messages)

    async def summarize_transcript(self, max_length: int) -> str:
        """Request a summary with a plain-text transcript that is truncated to `max_length`."""
        transcript = truncate_middle(
            format_transcript(self._state.conversation.messages), max_length
        )
        message = self._build_request_message(create_text_block(transcript))
        return await self._request_summary([message])

    def _build_request_message(self, *blocks: ev.ContentBlock) -> Message:
        request = prompts.format_summary_request(self._state.compaction_focus or "")
        return {"role": "user", "content": [*blocks, create_text_block(request)]}

    async def _request_summary(self, messages: list[Message]) -> str:
        self._runtime_status.set_activity("compacting", "Compacting the conversation")
        self.has_exhausted_retries = False
        try:
            reply = await self._model.request_reply(messages, show=False)
        except RequestError as failure:
            if failure.may_depend_on_request:
                self._failure_count += 1
            self.has_exhausted_retries = self._failure_count >= _MAX_FAILURE_COUNT
            is_rejected = failure.is_too_large or failure.kind is FailureKind.BAD_HISTORY
            if not (is_rejected or self.has_exhausted_retries):
                raise
            self._failure_count = 0
            return ""
        has_tool_call = reply.has_broken_call or filter_blocks(reply.content, "tool_use")
        is_truncated = reply.stop_reason in (*LENGTH_STOP_REASONS, "pause_turn")
        if has_tool_call or is_truncated:
            return ""
        return extract_text(reply.content).strip()


def format_transcript(messages: list[Message]) -> str:
    """Return `messages` as plain text, with each block labelled and truncated."""
    return "\n".join(_format_blocks(messages))


def _format_blocks(messages: list[Message]) -> Iterator[str]:
    for index, message in enumerate(messages):
        # The first message may hold the only copy of the previous summary.
        max_text_length = MAX_SUMMARY_LENGTH if index == 0 else _MAX_TEXT_BLOCK_LENGTH
        for block in message["content"]:
            match block["type"]:
                case "text":
                    yield f"[{message['role']}] {truncate_middle(block['text'], max_text_length)}"
                case "tool_use":
                    arguments = json.dumps(block["input"], ensure_ascii=False)
                    arguments = truncate_middle(arguments, _MAX_TOOL_BLOCK_LENGTH)
                    yield f"[call] {block['name']} {arguments}"
                case "tool_result":
                    output = extract_text(block["content"])
                    yield f"[result] {truncate_middle(output, _MAX_TOOL_BLOCK_LENGTH)}"
