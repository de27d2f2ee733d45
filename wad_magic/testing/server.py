"""The scripted server and its HTTP handler."""

import json
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self, override
from urllib.parse import unquote

from wad_magic.testing.cache import PromptCache
from wad_magic.testing.script import Fault, Json, Reply, Request, error, say
from wad_magic.testing.stream import stream_events
from wad_magic.testing.validation import (
    InvalidRequestError,
    Prefix,
    build_prefixes,
    check_history,
    check_version,
)

Step = Reply | Fault | Callable[[Request], Reply | Fault]
"""One response of a script, or a function that computes it from the request."""

_SHUTDOWN_POLL_INTERVAL_SECONDS = 0.02
_PING_INTERVAL_SECONDS = 0.05

_DEFAULT_REPLY = say("I'm done.")
_SUMMARY_REPLY = say("A scripted summary.")
_CACHE_REFRESH_REPLY = Reply(stop_reason="max_tokens")
_TOO_LARGE_FAULT = Fault(413, "<html><h1>413 Request Entity Too Large</h1></html>")
_OVERLOADED_EVENT = {
    "type": "error",
    "error": {"type": "overloaded_error", "message": "Overloaded"},
}
_JSON_HEADERS = {"content-type": "application/json"}
_STREAM_HEADERS = {"content-type": "text/event-stream", "transfer-encoding": "chunked"}


def _encode_server_sent_event(event: Json) -> bytes:
    return f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode()


class ScriptedServer:
    """Answers with the steps of `script` in order, and then always with `default`.

    A request for a summary gets `summary`. Neither it nor a cache refresh consumes a step.
    A request larger than `max_bytes` or `max_tokens` is rejected. `now` is the clock for request
    times and the prompt cache. `requests` holds the last `keep` requests, or all if that is None.
    """

    def __init__(
        self,
        script: Iterable[Step] = (),
        *,
        default: Step = _DEFAULT_REPLY,
        summary: Step = _SUMMARY_REPLY,
        max_bytes: int = 32_000_000,
        max_tokens: int = 1_000_000,
        now: Callable[[], float] = time.time,
        keep: int | None = None,
    ) -> None:
        self.script = deque(script)
        self.default = default
        self.summary = summary
        self.max_bytes = max_bytes
        self.max_tokens = max_tokens
        self.now = now
        self.requests: deque[Request] = deque(maxlen=keep)
        self.refused: list[str] = []  # The error message for each invalid request.
        self.models: dict[str, Json] = {}  # The responses to `models.retrieve`, by model id.
        self.key: str | None = None  # If it is set, every request must have this bearer token.
        self.frame = _encode_server_sent_event  # Replace it to simulate Bedrock's encoding.
        self.closing = threading.Event()
        self._prompt_cache = PromptCache()
        self._lock = threading.Lock()
        self._is_turn_paused = False
        self._http_server = ThreadingHTTPServer(("127.0.0.1", 0), partial(_RequestHandler, self))
        self.url = f"http://127.0.0.1:{self._http_server.server_port}"
        self.environment = {"ANTHROPIC_BASE_URL": self.url, "ANTHROPIC_API_KEY": "dummy"}
        threading.Thread(
            target=self._http_server.serve_forever,
            args=(_SHUTDOWN_POLL_INTERVAL_SECONDS,),
            daemon=True,
        ).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.closing.set()
        self._http_server.shutdown()
        self._http_server.server_close()

    def answer(self, request: Request) -> Fault | tuple[Reply, Iterable[Json]]:
        """Record `request`, and return a fault, or a reply with the events to stream for it."""
        with self._lock:
            self.requests.append(request)
            if self.key and request.headers.get("authorization") != f"Bearer {self.key}":
                return error(401, "Invalid API key")
            if len(request.raw) > self.max_bytes:
                return _TOO_LARGE_FAULT
            try:
                chain = self.validate(request)
            except (InvalidRequestError, ValueError, LookupError) as validation_error:
                self.refused.append(str(validation_error))
                return error(400, str(validation_error))
            prompt = chain[-1]
            if prompt.token_count > self.max_tokens:
                comparison = f"{prompt.token_count} tokens > {self.max_tokens} maximum"
                return error(400, f"prompt is too long: {comparison}")
            step = self._select_step(request)
        reply = step(request) if callable(step) else step
        if isinstance(reply, Fault):
            return reply
        if not reply.breakage:
            self._is_turn_paused = reply.stop_reason == "pause_turn"
        request.usage = self._prompt_cache.record_request(chain, self.now())
        return reply, stream_events(reply, request.body.get("model", ""), request.usage, prompt)

    def validate(self, request: Request) -> list[Prefix]:
        """Return the prefixes of `request`, or raise `InvalidRequestError`."""
        check_version(request.path, request.body)
        check_history(request.body["messages"], may_end_on_assistant=self._is_turn_paused)
        return build_prefixes(request.body)

    def _select_step(self, request: Request) -> Step:
        if request.only_warms:
            return _CACHE_REFRESH_REPLY
        if request.wants_summary:
            return self.summary
        return self.script.popleft() if self.script else self.default


class _RequestHandler(BaseHTTPRequestHandler):
    """Serves one connection. Raising `ConnectionError` in a method drops the connection."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def __init__(self, scripted_server: ScriptedServer, *args: Any) -> None:
        self._scripted_server = scripted_server
        with suppress(OSError):  # The client disconnects whenever a request is cancelled.
            super().__init__(*args)

    @override
    def log_message(self, format: str, *args: Any) -> None:
        """Log nothing. The default writes each request to stderr."""

    def do_GET(self) -> None:
        model_id = unquote(self.path.removeprefix("/v1/models/"))
        if model := self._scripted_server.models.get(model_id):
            self._send_plain_response(Fault(200, json.dumps(model), _JSON_HEADERS))
        else:
            self._send_plain_response(error(404))

    def do_POST(self) -> None:
        content_length = int(self.headers["content-length"])
        raw_body = self.rfile.read(content_length)
        if len(raw_body) < content_length:
            raise ConnectionError
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = Request(self.path, headers, raw_body, self._scripted_server.now())
        response = self._scripted_server.answer(request)
        if isinstance(response, Fault):
            self._send_plain_response(response)
        else:
            reply, events = response
            self._stream_reply(reply, events, is_eager=b'"eager_input_streaming":true' in raw_body)

    def _send_plain_response(self, response: Fault) -> None:
        if not response.status:
            self.close_connection = True
            return
        body = response.body.encode()
        self._send_headers(response.status, response.headers | {"content-length": str(len(body))})
        self.wfile.write(body)

    def _stream_reply(self, reply: Reply, events: Iterable[Json], is_eager: bool) -> None:
        closing = self._scripted_server.closing
        input_delay_seconds = 0.0 if is_eager else reply.input_seconds
        self._send_headers(200, _STREAM_HEADERS)
        for event in events:
            if reply.delay and closing.wait(reply.delay):
                raise ConnectionError
            self._send_event(event)
            starts_call = event.get("content_block", {}).get("type") == "tool_use"
            if starts_call and closing.wait(input_delay_seconds):
                raise ConnectionError
        match reply.breakage:
            case "drop":
                raise ConnectionError
            case "sse_error":
                self._send_event(_OVERLOADED_EVENT)
            case "garbage":
                self._send_chunk(b"event: content_block_delta\ndata: {not json\n\n")
            case "silence":
                closing.wait()
            case "pings":
                while not closing.wait(_PING_INTERVAL_SECONDS):
                    self._send_event({"type": "ping"})
        self._send_chunk(b"")  # An empty chunk ends the response.

    def _send_headers(self, status: int, headers: dict[str, str]) -> None:
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def _send_event(self, event: Json) -> None:
        self._send_chunk(self._scripted_server.frame(event))

    def _send_chunk(self, data: bytes) -> None:
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
