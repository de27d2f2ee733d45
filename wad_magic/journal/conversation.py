"""The conversation that the model sees. It is append-only, except for compaction and repair."""

from collections.abc import Iterator
from typing import Literal, TypedDict

from msgspec import Struct

from wad_magic.journal.events import CallFinished, ContentBlock, ReplyReceived

THINKING_BLOCK_TYPES = ("thinking", "redacted_thinking")
_CHARACTERS_PER_TOKEN = 4
_TOKENS_PER_IMAGE = 1600


class Message(TypedDict):
    """A message of the Messages API."""

    role: Literal["user", "assistant"]
    content: list[ContentBlock]


def create_text_block(text: str) -> ContentBlock:
    return {"type": "text", "text": text}


def filter_blocks(blocks: list[ContentBlock], block_type: str) -> list[ContentBlock]:
    return [block for block in blocks if block["type"] == block_type]


def extract_text(blocks: list[ContentBlock]) -> str:
    """Return the text of the text blocks in `blocks`, joined by newlines."""
    return "\n".join(block["text"] for block in filter_blocks(blocks, "text"))


def list_image_sizes(messages: list[Message]) -> list[int]:
    """Return the base64 length of each image in `messages`, including those in tool results."""
    return [
        len(image["source"]["data"])
        for blocks in _iterate_block_lists(messages)
        for image in filter_blocks(blocks, "image")
    ]


def _iterate_block_lists(messages: list[Message]) -> Iterator[list[ContentBlock]]:
    """Yield the content of each message, followed by the content of each of its tool results."""
    for message in messages:
        yield message["content"]
        for tool_result in filter_blocks(message["content"], "tool_result"):
            yield tool_result["content"]


class Conversation(Struct):
    """The content of each request, and what has been sent to the agent so far."""

    system: str = ""
    tools: list[ContentBlock] = []
    messages: list[Message] = []
    user_messages: list[str] = []  # Every compaction repeats these verbatim.
    unanswered_calls: list[ContentBlock] = []
    running_call_id: str = ""
    call_ids: set[str] = set()
    sent_rules: tuple[str, ...] = ()
    sent_guides: tuple[str, ...] = ()
    kernel_id: str = ""  # The kernel whose variables were described to the agent.
    is_turn_paused: bool = False  # After "pause_turn", the messages must be sent again unchanged.
    token_count: int = 0  # The server's last count, plus an estimate for the later blocks.
    image_count: int = 0

    @property
    def has_thinking(self) -> bool:
        return any(
            block["type"] in THINKING_BLOCK_TYPES
            for message in self.messages
            for block in message["content"]
        )

    def add_text(self, text: str) -> None:
        self._append_blocks("user", [create_text_block(text)])
        self.token_count += len(text) // _CHARACTERS_PER_TOKEN

    def add_images(self, images: list[ContentBlock]) -> None:
        if images:
            self._append_blocks("user", images)
        self.image_count += len(images)
        self.token_count += len(images) * _TOKENS_PER_IMAGE

    def add_reply(self, reply: ReplyReceived) -> None:
        if reply.content:
            self._append_blocks("assistant", reply.content)
        self.unanswered_calls = filter_blocks(reply.content, "tool_use")
        self.call_ids.update(call["id"] for call in self.unanswered_calls)
        self.token_count = reply.context_tokens
        self.is_turn_paused = reply.stop_reason == "pause_turn" and bool(reply.content)

    def add_result(self, result: CallFinished) -> None:
        image_count = len(filter_blocks(result.content, "image"))
        block: ContentBlock = {
            "type": "tool_result",
            "tool_use_id": result.id,
            "content": result.content,
        }
        # The API rejects an error result that has an image. The text still reports the failure.
        if result.failed and not image_count:
            block["is_error"] = True
        self._append_blocks("user", [block])
        self.unanswered_calls = [call for call in self.unanswered_calls if call["id"] != result.id]
        self.running_call_id = ""
        self.image_count += image_count
        text_token_count = len(extract_text(result.content)) // _CHARACTERS_PER_TOKEN
        self.token_count += text_token_count + image_count * _TOKENS_PER_IMAGE

    def replace_messages(self, text: str) -> None:
        """Replace all messages with one user message that contains `text`."""
        self.messages = []
        self.token_count = 0
        self.image_count = 0
        self.is_turn_paused = False
        self.call_ids = set()
        self.add_text(text)

    def remove_thinking(self) -> None:
        for message in self.messages:
            message["content"] = [
                block for block in message["content"] if block["type"] not in THINKING_BLOCK_TYPES
            ]

    def remove_images(self) -> None:
        """Replace each image with a placeholder text."""
        placeholder = create_text_block("[An image was here; the server refused it.]")
        for blocks in _iterate_block_lists(self.messages):
            blocks[:] = [placeholder if block["type"] == "image" else block for block in blocks]
        self.image_count = 0

    def _append_blocks(
        self, role: Literal["user", "assistant"], blocks: list[ContentBlock]
    ) -> None:
        """Add `blocks` to the last message if it has `role`, and otherwise to a new message."""
        if self.messages and self.messages[-1]["role"] == role:
            self.messages[-1]["content"].extend(blocks)
        else:
            self.messages.append({"role": role, "content": list(blocks)})
