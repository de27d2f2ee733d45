"""The assembly of a reply from raw stream events, in time linear in its length.

The shape of the server's data is validated here, so that later code can rely on it.
"""

import json
from collections import defaultdict
from typing import Any

from wad_magic.journal.events import ContentBlock, Usage
from wad_magic.model.stream_errors import MalformedEventError, TruncatedReplyError
from wad_magic.model.usage_meter import UsageMeter
from wad_magic.util.text import replace_surrogates

LENGTH_STOP_REASONS = ("max_tokens", "model_context_window_exceeded")
_DISCARDING_STOP_REASONS = ("refusal", "schema_enforcement_failed")
_FIELD_BY_DELTA_TYPE = {
    "text_delta": "text",
    "thinking_delta": "thinking",
    "signature_delta": "signature",
    "input_json_delta": "partial_json",
}
# An index or a type is only used as a key, so a gateway may send any hashable JSON value.
_SCALAR_TYPES = (str, int, float, type(None))
_MISSING = object()


class ReplyAccumulator:
    """Accumulates the events of a stream. `assemble_content` then fills `content`."""

    def __init__(self) -> None:
        self.stop_reason = ""
        self.explanation = ""
        self.has_begun = False
        self.has_broken_call = False
        self.content: list[ContentBlock] = []
        self.current_block_type = ""
        self.meter = UsageMeter()
        self.usage = Usage()
        self._blocks: dict[object, ContentBlock] = {}
        self._fragments: dict[object, dict[str, list[str]]] = {}  # By block index and field.

    def add_event(self, event: object) -> str:
        """Add `event`, and return any text in it that can be shown to the user.

        Raises `MalformedEventError` if its shape is invalid. Unknown event types are ignored.
        """
        if not isinstance(event, dict) or "type" not in event:
            raise MalformedEventError("the event is not an object with a 'type'")
        match event["type"]:
            case "content_block_delta":
                return self._add_block_delta(event)
            case "content_block_start":
                return self._start_block(event)
            case "message_start":
                self.has_begun = True
                self.meter.add_usage(_get_field(event, "message", dict).get("usage"))
            case "message_delta":
                self._add_message_delta(event)
        return ""

    def assemble_content(self) -> None:
        """Fill `content` at the end of the stream, or raise a `StreamError` if it is unusable."""
        if not self.stop_reason:
            raise TruncatedReplyError("the stream ended without a stop_reason")
        if self.stop_reason in _DISCARDING_STOP_REASONS:
            return
        indexes = list(self._blocks)
        # A truncated call may still parse, without its last argument, so it is dropped unparsed.
        is_truncated = self.stop_reason in LENGTH_STOP_REASONS
        if is_truncated and indexes and "input" in self._blocks[indexes[-1]]:
            indexes.pop()
        for index in indexes:
            block = self._blocks[index]
            for field, fragments in self._fragments[index].items():
                text = "".join(fragments)
                if field != "partial_json":
                    block[field] = _get_optional_field(block, field, str) + text
                elif text:
                    try:
                        # Eagerly streamed input may have raw newlines in its strings.
                        block["input"] = json.loads(text, strict=False)
                    except ValueError, RecursionError:
                        self.has_broken_call = True
                        return  # The blocks that follow may depend on this call.
            _validate_block(block)
            self.content.append(block)

    def _start_block(self, event: dict[str, Any]) -> str:
        index = _get_field(event, "index", _SCALAR_TYPES)
        block = _get_field(event, "content_block", dict)
        self.current_block_type = _get_field(block, "type", _SCALAR_TYPES)
        self.has_begun = True
        self._blocks[index] = block
        self._fragments[index] = defaultdict(list)
        return "\n\n" if index else ""

    def _add_block_delta(self, event: dict[str, Any]) -> str:
        delta = _get_field(event, "delta", dict)
        field = _FIELD_BY_DELTA_TYPE.get(_get_field(delta, "type", _SCALAR_TYPES))
        if field is None:
            return ""
        fragment: str = _get_field(delta, field, str)
        index = _get_field(event, "index", _SCALAR_TYPES)
        if index not in self._fragments:
            raise MalformedEventError(f"no content block has the index {index!r}")
        self._fragments[index][field].append(fragment)
        self.meter.character_count += len(fragment)
        return fragment if field in ("text", "thinking") else ""

    def _add_message_delta(self, event: dict[str, Any]) -> None:
        self.meter.add_usage(event.get("usage"))
        self.has_begun = True
        delta = _get_field(event, "delta", dict)
        self.stop_reason = replace_surrogates(str(delta.get("stop_reason") or self.stop_reason))
        details = _get_optional_field(delta, "stop_details", dict)
        self.explanation = str(details.get("explanation") or self.explanation)


def _validate_block(block: ContentBlock) -> None:
    """Check the fields of `block` that `sanitize_reply` and the views read."""
    match block["type"]:
        case "text":
            _get_field(block, "text", str)
        case "thinking" | "redacted_thinking":  # These are stored with all their fields.
            _get_optional_field(block, "thinking", str)
            _get_optional_field(block, "text", str)
        case "tool_use":
            _get_optional_field(block, "name", str)


def _get_field(container: dict[str, Any], name: str, expected_type: type | tuple[type, ...]) -> Any:
    """Return `container[name]`. Raise `MalformedEventError` unless it is an `expected_type`."""
    value = container.get(name, _MISSING)
    if isinstance(value, expected_type):
        return value
    if value is _MISSING:
        raise MalformedEventError(f"the field {name!r} is missing")
    raise MalformedEventError(f"the field {name!r} has the type {type(value).__name__}")


def _get_optional_field(container: dict[str, Any], name: str, expected_type: type) -> Any:
    """Like `_get_field`, but return an empty `expected_type` for a missing or falsy value."""
    return _get_field(container, name, expected_type) if container.get(name) else expected_type()
