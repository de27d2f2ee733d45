"""Extraction of the message and the retry delay from the errors of servers and gateways."""

import html
import os
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime

_MARKUP_PATTERN = re.compile(r"<(style|script)\b.*?(?:</\1>|$)|<[^<>]*>", re.IGNORECASE | re.DOTALL)
_TITLE_PATTERN = re.compile(r"<title>([^<]+)", re.IGNORECASE)
_MAX_HTML_LENGTH = 20_000
_MAX_RETRY_AFTER_SECONDS = 365 * 24 * 3600  # Longer than any run. A header may say "inf".


def extract_message(body: object) -> str:
    """Return the readable message in `body`, which is parsed JSON, HTML or plain text."""
    match body:
        case (
            [inner, *_]
            | {"msg": inner}
            | {"error": inner}
            | {"message": inner}
            | {"Message": inner}
            | {"detail": inner}
        ):
            return extract_message(inner)
        case str() if body.lstrip().startswith("<") and "</" in body:
            markup = body[:_MAX_HTML_LENGTH]
            title_match = _TITLE_PATTERN.search(markup)
            text = title_match[1] if title_match else _MARKUP_PATTERN.sub(" ", markup)
            return html.unescape(text).strip()
    return str(body or "").strip()


def describe_root_cause(error: BaseException) -> str:
    """Return the message of the innermost cause of `error` that has one."""
    message = ""
    while cause := error.__cause__ or error.__context__:
        error = cause
        if isinstance(error, ConnectionError) and error.errno:
            message = os.strerror(error.errno)
        else:
            message = str(error) or message
    return message or "the connection failed"


def parse_retry_after(headers: Mapping[str, str]) -> float:
    """Return the delay in seconds that `headers` request, or 0 if none is present and valid."""
    return min(_read_requested_delay(headers), _MAX_RETRY_AFTER_SECONDS)


def _read_requested_delay(headers: Mapping[str, str]) -> float:
    with suppress(KeyError, ValueError):
        return max(0.0, float(headers["retry-after-ms"]) / 1000)
    with suppress(KeyError, ValueError):
        return max(0.0, float(headers["retry-after"]))
    with suppress(KeyError, ValueError):
        return max(0.0, parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
    return 0.0
