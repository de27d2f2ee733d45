"""Conversion of a scripted reply to the events of a Messages API stream."""

import json
import math
import uuid
from collections.abc import Iterator
from typing import NamedTuple

from wad_magic.testing.script import Json, Reply
from wad_magic.testing.validation import BYTES_PER_TOKEN, Prefix, compute_signature


class _StreamedBlock(NamedTuple):
    """A content block, split into its initial value and the text that its deltas carry."""

    initial_block: Json
    delta_type: str
    delta_field: str
    text: str


def stream_events(reply: Reply, model: str, usage: Json, prompt: Prefix) -> Iterator[Json]:
    """Yield the events of `reply`, and add its output tokens to `usage` if it completes.

    If `reply.breakage` is set, stop after the first delta of the last block.
    """
    blocks = [_split_block(block) for block in reply.blocks]
    if reply.thinking is not None:
        blocks.insert(0, _split_block({"type": "thinking", "thinking": reply.thinking}))
    text_length = sum(len(block.text) for block in blocks)
    output_usage = {"output_tokens": max(1, text_length // BYTES_PER_TOKEN)}
    if reply.garble_usage:
        initial_usage, final_usage = reply.garble_usage(usage | output_usage)
    else:
        initial_usage = usage | {"output_tokens": 1}
        final_usage = output_usage

    yield {"type": "message_start", "message": _create_empty_message(model, initial_usage)}
    for index, block in enumerate(blocks):
        yield {"type": "content_block_start", "index": index, "content_block": block.initial_block}
        for delta in _create_deltas(block, reply.deltas, prompt):
            yield {"type": "content_block_delta", "index": index, "delta": delta}
            if reply.breakage and index == len(blocks) - 1:
                return
        yield {"type": "content_block_stop", "index": index}
    if reply.breakage:
        return
    usage.update(output_usage)
    yield {"type": "message_delta", "delta": _create_stop_delta(reply), "usage": final_usage}
    yield {"type": "message_stop"}


def _create_empty_message(model: str, usage: object) -> Json:
    return {
        "id": f"msg_{uuid.uuid4().hex}",
        "type": "message",
        "role": "assistant",
        "model": model,
        "content": [],
        "stop_reason": None,
        "stop_sequence": None,
        "usage": usage,
    }


def _split_block(block: Json) -> _StreamedBlock:
    block_type = block["type"]
    if block_type != "tool_use":
        initial_block = block | {block_type: ""}
        return _StreamedBlock(initial_block, f"{block_type}_delta", block_type, block[block_type])
    initial_block = {"id": f"toolu_{uuid.uuid4().hex[:24]}", **block, "input": {}}
    tool_input = block["input"]
    text = tool_input if isinstance(tool_input, str) else json.dumps(tool_input)
    return _StreamedBlock(initial_block, "input_json_delta", "partial_json", text)


def _create_deltas(block: _StreamedBlock, delta_count: int, prompt: Prefix) -> list[Json]:
    """Split the text of `block` into at most `delta_count` deltas, and sign a thinking block."""
    delta_length = max(1, math.ceil(len(block.text) / delta_count))
    deltas = [
        {"type": block.delta_type, block.delta_field: block.text[start : start + delta_length]}
        for start in range(0, len(block.text), delta_length)
    ]
    if block.initial_block["type"] == "thinking":
        signature = compute_signature(prompt, block.text)
        deltas.append({"type": "signature_delta", "signature": signature})
    return deltas


def _create_stop_delta(reply: Reply) -> Json:
    has_calls = any(block["type"] == "tool_use" for block in reply.blocks)
    default_stop_reason = "tool_use" if has_calls else "end_turn"
    delta: Json = {"stop_reason": reply.stop_reason or default_stop_reason}
    if reply.stop_reason == "refusal":
        delta["stop_details"] = {"type": "refusal", "explanation": "Scripted refusal."}
    return delta
