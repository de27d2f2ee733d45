"""The elements of a script: replies, faults, and the requests that they answer."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

Json = dict[str, Any]
Breakage = Literal["drop", "early_end", "silence", "pings", "sse_error", "garbage"]

_ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    529: "overloaded_error",
}


@dataclass(frozen=True)
class Reply:
    """A streamed response. The sum of two replies has the blocks of both."""

    blocks: tuple[Json, ...] = ()  # A call's input may be a string, which is streamed verbatim.
    stop_reason: str | None = None  # By default, "tool_use" if there is a call, else "end_turn".
    thinking: str | None = None
    deltas: int = 3  # The number of deltas in each block.
    delay: float = 0.0  # Seconds before each event.
    input_seconds: float = 0.0  # The delay in each call, unless input is streamed eagerly.
    breakage: Breakage | None = None  # How the stream fails, inside the last block.
    # Simulates a gateway: maps the true usage to those in "message_start" and "message_delta".
    garble_usage: Callable[[Json], tuple[object, object]] | None = None

    def __add__(self, other: Reply) -> Reply:
        return replace(self, blocks=self.blocks + other.blocks)

    def but(self, **changes: Any) -> Reply:
        """Return a copy with the fields in `changes` replaced."""
        return replace(self, **changes)


@dataclass(frozen=True)
class Fault:
    """An HTTP response that is not streamed. A `status` of 0 closes the connection instead."""

    status: int
    body: str = ""
    headers: dict[str, str] = field(default_factory=dict)


def say(text: str) -> Reply:
    """Return a reply that consists of `text`."""
    return Reply(({"type": "text", "text": text},))


def call(name: str, **arguments: Any) -> Reply:
    """Return a reply that calls the tool `name` with `arguments`."""
    return Reply(({"type": "tool_use", "name": name, "input": arguments},))


def python(code: str, **arguments: Any) -> Reply:
    """Return a reply that runs `code` with the python tool."""
    return call("python", code=code, **arguments)


def bash(command: str, **arguments: Any) -> Reply:
    """Return a reply that runs `command` with the bash tool."""
    return call("bash", command=command, **arguments)


def error(status: int, message: str = "Scripted fault", code: str = "", **headers: object) -> Fault:
    """Return an error in the API's format. `retry_after=5` adds the header `retry-after: 5`."""
    detail: Json = {"type": _ERROR_TYPES.get(status, "api_error"), "message": message}
    if code:
        detail["details"] = {"error_code": code}
    extra_headers = {name.replace("_", "-"): str(value) for name, value in headers.items()}
    body = json.dumps({"type": "error", "error": detail})
    return Fault(status, body, {"content-type": "application/json"} | extra_headers)


def normalize_content(content: str | list[Json]) -> list[Json]:
    """Return `content` as a list of blocks. The API accepts a string for one text block."""
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


@dataclass
class Request:
    """A request that the server received at the time `at`, and the usage that it was billed."""

    path: str
    headers: dict[str, str]
    raw: bytes
    at: float
    usage: Json = field(default_factory=dict)

    @cached_property
    def body(self) -> Json:
        return dict(json.loads(self.raw))

    @property
    def last_blocks(self) -> list[Json]:
        """The content of the last message."""
        return normalize_content(self.body["messages"][-1]["content"])

    @property
    def text(self) -> str:
        """The text of the last text block in the last message, or "" if it has none."""
        for block in reversed(self.last_blocks):
            if "text" in block:
                return str(block["text"])
        return ""

    @property
    def results(self) -> list[str]:
        """The text of each tool result in the last message."""
        return [
            "\n".join(part.get("text", "[image]") for part in normalize_content(block["content"]))
            for block in self.last_blocks
            if block["type"] == "tool_result"
        ]

    @property
    def wants_summary(self) -> bool:
        """Whether it requests the summary for a compaction."""
        return "write a handover" in self.text

    @property
    def only_warms(self) -> bool:
        """Whether its only purpose is to refresh the prompt cache."""
        return bool(self.body["max_tokens"] <= 1)
