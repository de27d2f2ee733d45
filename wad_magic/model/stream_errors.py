"""The errors of a request that are attributed to the server or the network.

Only these are classified and retried. Any other exception during a request is an internal error.
"""


class StreamError(Exception):
    """The base class. If the SDK or its transport raised an error, that is the `__cause__`."""


class SignInError(StreamError):
    """The SDK's client failed before it sent anything, as it does when it cannot authenticate."""


class TransportError(StreamError):
    """The SDK or its transport failed while it sent the request or read the stream."""


class StallError(StreamError):
    """No event arrived within the stall timeout."""


class TruncatedReplyError(StreamError):
    """The stream ended without a stop reason."""


class MalformedEventError(StreamError):
    """An event, or a content block assembled from events, has an invalid shape."""
