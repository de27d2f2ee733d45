"""The classification of failed requests. No other module interprets a server's errors."""

import re
from enum import Enum, auto
from http.client import responses

import anthropic

from wad_magic.journal.events import PauseCause
from wad_magic.model.error_details import describe_root_cause, extract_message, parse_retry_after
from wad_magic.model.stream_errors import SignInError, StallError, StreamError, TruncatedReplyError
from wad_magic.util.text import get_first_line, strip_control_codes

_OVERFLOW_PATTERN = re.compile(
    r"prompt is too long|exceed context limit|input is too long|too many total text bytes"
    r"|maximum context length|context_length_exceeded|request_json_values_limit_exceeded"
    r"|exceed_context_size|exceeds the available context size",
    re.IGNORECASE,
)
_CONTEXT_WINDOW_PATTERN = re.compile(
    r"(?:n_ctx\W+|\d(?: tokens)? > |context length is |context size \()(\d{1,18})"
)
_BILLING_PATTERN = re.compile(
    r"spend.limit|usage limit|credit balance|billing|insufficient.(quota|credit)", re.IGNORECASE
)
_MODEL_PATTERN = re.compile(r"\bmodel\b(?! returned)|retention|effort", re.IGNORECASE)
_HISTORY_PATTERN = re.compile(
    r"(?<!/)messages(\.\d|:)|thinking.*signature|image|content block|tool_(use|result)|`thinking`",
    re.IGNORECASE,
)
_MAX_BODY_LENGTH = 20_000
_MAX_MESSAGE_LENGTH = 300
_TRANSIENT_STATUSES = (408, 409, 425, 429, 499)
_TRANSIENT_ERROR_CODES = (
    "request_body_timeout",
    "cmek_key_unreachable",
    "cmek_context_unavailable",
    "storage_not_ready",
    "ramp_limit_exceeded",
)
# An error inside a stream arrives with status 200, so its type determines the effective status.
_STATUS_BY_ERROR_TYPE = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
    "rate_limit_error": 429,
    "overloaded_error": 529,
}


class FailureKind(Enum):
    """The category of a failure, which determines the remedy."""

    TRANSIENT = auto()  # The server is busy or unreachable.
    SERVER_ERROR = auto()  # The server responded, but not with a reply.
    BROKEN_REPLY = auto()  # A reply began, so it is charged, but did not arrive intact.
    ACCESS = auto()  # The key or the model was rejected.
    BILLING = auto()
    REJECTED = auto()  # The server named a cause that is not in the conversation.
    UNEXPLAINED = auto()  # Rejected with no indication of whether the conversation is the cause.
    TOO_MANY_BYTES = auto()
    TOO_MANY_TOKENS = auto()
    BAD_HISTORY = auto()


# If no request has succeeded yet, these pause the run.
PERSISTENT_FAILURE_CAUSES: dict[FailureKind, PauseCause] = {
    FailureKind.ACCESS: "no_access",
    FailureKind.BILLING: "no_credit",
    FailureKind.REJECTED: "rejected",
    FailureKind.UNEXPLAINED: "rejected",
    FailureKind.BAD_HISTORY: "rejected",
}


class RequestError(Exception):
    """A request that produced no reply."""

    def __init__(
        self, kind: FailureKind, message: str, retry_after: float = 0.0, window: int | None = None
    ) -> None:
        single_line = " ".join(strip_control_codes(message).split())
        super().__init__(get_first_line(single_line, _MAX_MESSAGE_LENGTH))
        self.kind = kind
        self.retry_after = retry_after  # The delay in seconds that the server requested.
        self.context_window = window  # The context size in tokens, if the server named it.

    @property
    def is_too_large(self) -> bool:
        return self.kind in (FailureKind.TOO_MANY_BYTES, FailureKind.TOO_MANY_TOKENS)

    @property
    def may_depend_on_request(self) -> bool:
        """Whether the same request could always fail like this while another would succeed."""
        return self.kind in (
            FailureKind.SERVER_ERROR,
            FailureKind.BROKEN_REPLY,
            FailureKind.BAD_HISTORY,
            FailureKind.UNEXPLAINED,
        )


def classify_error(error: StreamError, has_reply_begun: bool) -> RequestError:
    """Return the `RequestError` that corresponds to `error`."""
    kind = FailureKind.TRANSIENT
    cause = error.__cause__
    is_disconnection = isinstance(error, TruncatedReplyError) or isinstance(
        cause, anthropic.APIConnectionError | EOFError
    )
    if isinstance(error, SignInError):
        return RequestError(FailureKind.ACCESS, f"The client could not sign in: {error}")
    if isinstance(cause, anthropic.APIStatusError):
        return _classify_status_error(cause, has_reply_begun)
    if isinstance(error, StallError):
        message = "The reply stalled" if has_reply_begun else "The server did not answer"
    elif is_disconnection and has_reply_begun:
        message = "The connection was lost during the reply"
    elif isinstance(cause, anthropic.APIConnectionError):
        message = f"No answer from {cause.request.url.host}: {describe_root_cause(cause)}"
    else:
        kind = FailureKind.SERVER_ERROR
        message = "The server sent something that is not a reply"
    return RequestError(FailureKind.BROKEN_REPLY if has_reply_begun else kind, message)


def _classify_status_error(error: anthropic.APIStatusError, has_reply_begun: bool) -> RequestError:
    status = error.status_code
    label = f"HTTP {status}"
    if status == 200:
        status = _STATUS_BY_ERROR_TYPE.get(str(error.type), 500)  # A gateway may send any JSON.
        label = "The reply broke off"
    body = str(error.body or "")[:_MAX_BODY_LENGTH]
    kind = None
    if error.error_code:
        kind = _classify_error_code(error.error_code)
        label += f" [{error.error_code}]"
    if kind is None:
        kind = _classify_status(status, body, has_code=bool(error.error_code))
    if has_reply_begun and kind in (FailureKind.TRANSIENT, FailureKind.SERVER_ERROR):
        kind = FailureKind.BROKEN_REPLY
    window = _parse_context_window(body) if kind is FailureKind.TOO_MANY_TOKENS else None
    message = extract_message(error.body) or responses.get(status, "No reason was given")
    retry_after = parse_retry_after(error.response.headers)
    return RequestError(kind, f"{label}: {message}", retry_after, window)


def _classify_error_code(code: str) -> FailureKind | None:
    if code in _TRANSIENT_ERROR_CODES:
        return FailureKind.TRANSIENT
    if code == "request_body_too_large_after_decoding":
        return FailureKind.TOO_MANY_BYTES
    if _OVERFLOW_PATTERN.search(code):
        return FailureKind.TOO_MANY_TOKENS
    return FailureKind.BILLING if _BILLING_PATTERN.search(code) else None


def _classify_status(status: int, body: str, has_code: bool) -> FailureKind:
    if status == 413:
        return FailureKind.TOO_MANY_BYTES
    if has_code and not re.search(r"messages\.\d", body):
        body = ""  # With an error code, the text counts only if it names a message by index.
    if status == 402 or (status in (400, 429) and _BILLING_PATTERN.search(body)):
        return FailureKind.BILLING
    if status != 429 and _OVERFLOW_PATTERN.search(body):
        return FailureKind.TOO_MANY_TOKENS
    if status in (401, 403, 404):
        return FailureKind.ACCESS
    if status == 500:  # llama.cpp reports "image input" for a model without vision.
        return FailureKind.BAD_HISTORY if "image input" in body else FailureKind.SERVER_ERROR
    if status in (504, 524):  # A gateway timed out, perhaps because the reply was long.
        return FailureKind.SERVER_ERROR
    if status > 501 or status in _TRANSIENT_STATUSES:
        return FailureKind.TRANSIENT
    if status in (400, 422) and _HISTORY_PATTERN.search(body):
        return FailureKind.BAD_HISTORY
    if has_code or status not in (400, 422):
        return FailureKind.REJECTED
    return FailureKind.ACCESS if _MODEL_PATTERN.search(body) else FailureKind.UNEXPLAINED


def _parse_context_window(body: str) -> int | None:
    window_match = _CONTEXT_WINDOW_PATTERN.search(body)
    return int(window_match[1]) if window_match else None
