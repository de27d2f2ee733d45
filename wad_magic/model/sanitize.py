"""Makes content valid before it joins the conversation, where the API would always reject it."""

import base64
import io
import json
import re
import uuid

from PIL import Image

from wad_magic.journal.conversation import (
    THINKING_BLOCK_TYPES,
    Conversation,
    create_text_block,
    filter_blocks,
)
from wad_magic.journal.events import ContentBlock
from wad_magic.util.text import replace_surrogates

MAX_IMAGE_COUNT = 100
_MAX_IMAGES_PER_RESULT = 8
_MAX_PNG_BYTES = 500_000
_CALL_ID_PATTERN = re.compile(r"[\w-]+", re.ASCII)


def sanitize_reply(content: list[ContentBlock], conversation: Conversation) -> list[ContentBlock]:
    """Return the blocks of `content` that can join `conversation`, with valid and unique call ids.

    `content` must come from a `Reply`, which has validated the fields that are read here.
    """
    content = json.loads(replace_surrogates(json.dumps(content, ensure_ascii=False)))
    blocks: list[ContentBlock] = []
    call_ids: set[str] = set()
    for block in content:
        if block["type"] == "text" and block["text"].strip():
            blocks.append(create_text_block(block["text"]))
        elif block["type"] in THINKING_BLOCK_TYPES:
            blocks.append(block)
        elif block["type"] == "tool_use":
            call_id = str(block.get("id"))
            is_duplicate = call_id in call_ids or call_id in conversation.call_ids
            if is_duplicate or not _CALL_ID_PATTERN.fullmatch(call_id):
                call_id = f"toolu_{uuid.uuid4().hex}"
            call_ids.add(call_id)
            arguments = block["input"] if isinstance(block.get("input"), dict) else {}
            name = block.get("name") or "unnamed"
            blocks.append({"type": "tool_use", "id": call_id, "name": name, "input": arguments})
    while blocks and blocks[-1]["type"] in THINKING_BLOCK_TYPES:
        blocks.pop()
    return blocks


def sanitize_result(
    text: str, images: list[bytes], conversation: Conversation, max_image_side: int
) -> list[ContentBlock]:
    """Return the blocks of a result with `text` and as many `images` as fit in `conversation`."""
    image_limit = max(0, min(_MAX_IMAGES_PER_RESULT, MAX_IMAGE_COUNT - conversation.image_count))
    blocks = [_create_image_block(data, max_image_side) for data in images[:image_limit]]
    omitted_count = len(images) - image_limit
    if omitted_count > 0:
        blocks.append(create_text_block(f"[{omitted_count} more images are not shown to you.]"))
    if text.strip():
        blocks.insert(0, create_text_block(replace_surrogates(text)))
    elif not filter_blocks(blocks, "image"):
        blocks.insert(0, create_text_block("(no output)"))
    return blocks


def _create_image_block(data: bytes, max_side: int) -> ContentBlock:
    try:
        with Image.open(io.BytesIO(data), formats=("PNG", "JPEG", "GIF", "WEBP")) as image:
            image.load()
            if image.format != "PNG" or max(image.size) > max_side or len(data) > _MAX_PNG_BYTES:
                data = _shrink_image(image, max_side)
    except OSError, ValueError, SyntaxError, Image.DecompressionBombError:
        return create_text_block("[An image that could not be read.]")
    media_type = "image/png" if data.startswith(b"\x89PNG") else "image/jpeg"
    source = {"type": "base64", "media_type": media_type, "data": base64.b64encode(data).decode()}
    return {"type": "image", "source": source}


def _shrink_image(image: Image.Image, max_side: int) -> bytes:
    """Return `image`, scaled down and on white, as a PNG, or as a JPEG if the PNG is too large."""
    image = image.convert("RGBA")
    image.thumbnail((max_side, max_side))
    background = Image.new("RGBA", image.size, "white")
    opaque_image = Image.alpha_composite(background, image).convert("RGB")
    buffer = io.BytesIO()
    opaque_image.save(buffer, "PNG")
    if buffer.tell() > _MAX_PNG_BYTES:
        buffer = io.BytesIO()
        opaque_image.save(buffer, "JPEG", quality=80)
    return buffer.getvalue()
