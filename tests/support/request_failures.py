"""Scripted replies and HTTP errors that make a model request fail."""

from itertools import pairwise

from wad_magic.testing import Fault, error, python

# A stream breaks inside its last block, so the first call arrives complete and could be executed.
TWO_CALLS = python("ran.append('whole')") + python("ran.append('half')")

# These are retried with exponential backoff.
TRANSIENT_FAILURES = [
    *(error(status) for status in (408, 409, 429, 500, 502, 503, 504, 529)),
    Fault(0),
    Fault(200, "<html>Sign in to the Wi-Fi</html>"),
    Fault(200),
    *(TWO_CALLS.but(breakage=kind) for kind in ("drop", "early_end", "sse_error", "garbage")),
]

# These are retried once a minute.
PERSISTENT_FAILURES = [
    error(401),
    error(402),
    error(403),
    error(404),
    error(400, "Your credit balance is too low"),
    error(429, "enforced_spend_limit_reached"),
]


def get_request_intervals(server):
    """Return the seconds between each two consecutive requests that `server` received."""
    return [current.at - previous.at for previous, current in pairwise(server.requests)]
