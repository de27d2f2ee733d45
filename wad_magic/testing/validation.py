"""Rejects the requests that the real API rejects, according to its docs and its users' reports."""

import base64
import hashlib
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

import msgspec
from PIL import Image

from wad_magic.testing.script import Json, normalize_content

BYTES_PER_TOKEN = 4
_TOKENS_PER_IMAGE = 1600
_THINKING_BLOCK_TYPES = ("thinking", "redacted_thinking")
_MAX_CACHE_MARKER_COUNT = 4
_MAX_IMAGE_COUNT = 100
_MAX_IMAGE_BYTES = 5 * 2**20
_MAX_IMAGE_SIDE_PIXELS = 8000
_MANY_IMAGES_THRESHOLD = 20  # A request with more images has the lower limit below.
_MANY_IMAGES_MAX_SIDE_PIXELS = 2000


class InvalidRequestError(Exception):
    """The API would answer the request with status 400."""


@dataclass(frozen=True)
class Prefix:
    """The prompt up to and including one block."""

    digest: bytes
    token_count: int
    ttl: str | None  # None unless the block has a cache marker.


def compute_signature(prefix: Prefix, thinking: str) -> str:
    """Return the signature that binds the text `thinking` to the `prefix` before it."""
    return hashlib.sha256(prefix.digest + thinking.encode(errors="replace")).hexdigest()


def build_prefixes(body: Json) -> list[Prefix]:
    """Return the empty prefix, followed by one prefix for each block of the request `body`.

    Raise `InvalidRequestError` for an invalid thinking signature or too many cache markers.
    """
    chain = [Prefix(b"", 0, None)]
    sections = [
        ("tools", body.get("tools", [])),
        ("system", normalize_content(body.get("system", []))),
        *((message["role"], normalize_content(message["content"])) for message in body["messages"]),
    ]
    for role, blocks in sections:
        for block in blocks:
            if block.get("type") == "thinking":
                _require_condition(
                    block.get("signature") == compute_signature(chain[-1], block["thinking"]),
                    "messages: Invalid `signature` in `thinking` block: it is bound to a "
                    "different conversation",
                )
            chain.append(_extend_prefix(chain[-1], role, block))
    if marker := body.get("cache_control"):
        chain[-1] = replace(chain[-1], ttl=marker.get("ttl", "5m"))
    marker_count = sum(1 for prefix in chain if prefix.ttl)
    _require_condition(
        marker_count <= _MAX_CACHE_MARKER_COUNT,
        f"A maximum of {_MAX_CACHE_MARKER_COUNT} blocks with cache_control",
    )
    return chain


def check_version(path: str, body: Json) -> None:
    """Check `anthropic_version` in a Bedrock request for a model before Claude 4.7."""
    if re.match(r"/model/.*claude-(3|\w+-4-([0-6]\b|20))", path):
        _require_condition(body["anthropic_version"] == "bedrock-2023-05-31", "Invalid API version")


def check_history(messages: list[Json], may_end_on_assistant: bool) -> None:
    """Check the roles, tool calls, blocks and images of `messages`."""
    _require_condition(
        messages and messages[0]["role"] == "user", "messages: must start with a user message"
    )
    _require_condition(
        messages[-1]["role"] == "user" or may_end_on_assistant, "messages: prefill is refused"
    )
    seen_call_ids: set[str] = set()
    open_call_ids: list[str] = []
    images: list[Json] = []
    for index, message in enumerate(messages):
        location = f"messages.{index}"
        blocks = normalize_content(message["content"])
        _check_block_order(blocks, open_call_ids, location)
        open_call_ids = [block["id"] for block in blocks if block["type"] == "tool_use"]
        for call_id in open_call_ids:
            _require_condition(re.fullmatch(r"[\w-]+", call_id), f"{location}: bad tool_use id")
            _require_condition(
                call_id not in seen_call_ids, f"{location}: tool_use ids must be unique"
            )
            seen_call_ids.add(call_id)
        for block in blocks:
            _check_block(block, location)
            images += _iterate_images(block)
    _require_condition(not open_call_ids, "messages: each tool_use needs one result")
    _check_images(images)


def _require_condition(condition: object, message: str) -> None:
    if not condition:
        raise InvalidRequestError(message)


def _extend_prefix(prefix: Prefix, role: str, block: Json) -> Prefix:
    """Return `prefix` followed by `block`. A cache marker does not affect the digest."""
    ttl = None
    if marker := block.get("cache_control"):
        ttl = marker.get("ttl", "5m")
        block = {key: value for key, value in block.items() if key != "cache_control"}
    encoded_block = msgspec.json.encode(block)
    image_sizes = [len(image["source"]["data"]) for image in _iterate_images(block)]
    text_token_count = (len(encoded_block) - sum(image_sizes)) // BYTES_PER_TOKEN
    token_count = text_token_count + _TOKENS_PER_IMAGE * len(image_sizes)
    digest = hashlib.sha1(prefix.digest + role.encode() + encoded_block).digest()
    return Prefix(digest, prefix.token_count + token_count, ttl)


def _check_block_order(blocks: list[Json], open_call_ids: list[str], location: str) -> None:
    """Check that `blocks` start with the results of `open_call_ids`, and do not end in thinking."""
    _require_condition(blocks, f"{location}: content must not be empty")
    result_ids = [block["tool_use_id"] for block in blocks if block["type"] == "tool_result"]
    _require_condition(
        sorted(result_ids) == sorted(open_call_ids), f"{location}: each tool_use needs one result"
    )
    _require_condition(
        all(block["type"] == "tool_result" for block in blocks[: len(result_ids)]),
        f"{location}: results come first",
    )
    _require_condition(
        blocks[-1]["type"] not in _THINKING_BLOCK_TYPES, f"{location}: must not end in thinking"
    )


def _check_block(block: Json, location: str) -> None:
    match block["type"]:
        case "text":
            _require_condition(
                block["text"].strip(), f"{location}: text must contain non-whitespace text"
            )
        case "tool_use":
            _require_condition(
                isinstance(block["input"], dict), f"{location}: input must be an object"
            )
        case "tool_result":
            inner_blocks = normalize_content(block.get("content") or [])
            if block.get("is_error"):
                _require_condition(
                    inner_blocks and all(inner["type"] == "text" for inner in inner_blocks),
                    f"{location}: an is_error result must hold text, and only text",
                )
            for inner_block in inner_blocks:
                _check_block(inner_block, location)


def _iterate_images(block: Json) -> Iterator[Json]:
    """Yield `block` if it is an image, or the images in it if it is a tool result."""
    if block.get("type") == "image":
        yield block
    elif block.get("type") == "tool_result" and isinstance(block.get("content"), list):
        yield from (inner for inner in block["content"] if inner["type"] == "image")


def _check_images(images: list[Json]) -> None:
    _require_condition(len(images) <= _MAX_IMAGE_COUNT, "messages: too many images")
    max_side_pixels = _MAX_IMAGE_SIDE_PIXELS
    if len(images) > _MANY_IMAGES_THRESHOLD:
        max_side_pixels = _MANY_IMAGES_MAX_SIDE_PIXELS
    sources = {(image["source"]["media_type"], image["source"]["data"]) for image in images}
    for media_type, data in sources:
        _require_condition(len(data) <= _MAX_IMAGE_BYTES, "messages: image exceeds 5 MB maximum")
        try:
            with Image.open(io.BytesIO(base64.b64decode(data))) as image:
                side_pixels = max(image.size)
                actual_media_type = image.get_format_mimetype()
                image.verify()
        except OSError, ValueError, SyntaxError:
            raise InvalidRequestError("messages: Could not process image") from None
        _require_condition(
            media_type == actual_media_type, "messages: image does not match its media type"
        )
        _require_condition(side_pixels <= max_side_pixels, "messages: image is too large")
