"""Keeping log records out of the user's cells unless the user's code caused them."""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from logging.handlers import QueueListener
from typing import Any

from wad_magic.attribution import context
from wad_magic.patches.wrapper import wrap_function

_AGENT_ATTRIBUTE = "_is_from_wad_agent"
_SILENCED_LEVEL = logging.NOTSET - 1  # Below the level of every handler.


@contextmanager
def patch_log_records() -> Iterator[None]:
    """Mark the agent's records, and silence those that libraries log on our threads."""
    original_factory = logging.getLogRecordFactory()

    def create_record(*args: Any, **kwargs: Any) -> logging.LogRecord:
        log_record = original_factory(*args, **kwargs)
        if context.is_agent():
            setattr(log_record, _AGENT_ATTRIBUTE, True)
        elif _is_from_internal_library(log_record):
            log_record.levelno = _SILENCED_LEVEL
        return log_record

    logging.setLogRecordFactory(create_record)
    try:
        with wrap_function(QueueListener, "handle", _handle_queued_record):
            yield
    finally:
        if logging.getLogRecordFactory() is create_record:
            logging.setLogRecordFactory(original_factory)


def _is_from_internal_library(log_record: logging.LogRecord) -> bool:
    """Return whether a library, such as the SDK's HTTP client, logged this on our own thread."""
    is_on_our_thread = str(log_record.threadName).startswith("wad")
    is_our_logger = str(log_record.name).startswith("wad_magic")
    return is_on_our_thread and not is_our_logger and "ANTHROPIC_LOG" not in os.environ


def _handle_queued_record(
    original: Callable[..., None], listener: QueueListener, log_record: logging.LogRecord
) -> None:
    """Handle `log_record` in the context of whoever logged it."""
    is_from_agent = hasattr(log_record, _AGENT_ATTRIBUTE)
    with context.agent_predicate.set(lambda: is_from_agent):
        original(listener, log_record)
