"""The error with which a tool refuses a call."""

from collections.abc import Iterator
from contextlib import contextmanager


class ToolCallError(Exception):
    """An expected failure of a tool call. Its message is the result that the agent receives."""


@contextmanager
def convert_value_errors() -> Iterator[None]:
    """Re-raise `ValueError` as `ToolCallError`, around code that uses it to refuse a request."""
    try:
        yield
    except ValueError as error:
        raise ToolCallError(str(error)) from error
