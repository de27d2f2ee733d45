"""The package's loggers, which redact each record before any handler gets it."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from wad_magic.util.text import truncate_middle

_MAX_RECORD_LENGTH = 20_000
_MESSAGE_FORMATTER = logging.Formatter()

package_logger = logging.getLogger("wad_magic")
package_logger.setLevel(logging.DEBUG)
package_logger.addHandler(logging.NullHandler())
package_logger.propagate = False  # The root logger's handlers write to the user's cells.

_module_loggers: list[logging.Logger] = []
_redactors: list[Callable[[str], str]] = []


def get_logger(name: str) -> logging.Logger:
    """Return the standard logger of the module `name`, with a filter that redacts."""
    logger = logging.getLogger(name)
    logger.addFilter(_redact_record)
    _module_loggers.append(logger)
    return logger


def enable_loggers() -> None:
    """Enable the loggers, which `logging.config` disables unless its configuration names them."""
    for logger in _module_loggers:
        logger.disabled = False


@contextmanager
def redact_records(redactor: Callable[[str], str]) -> Iterator[None]:
    """Apply `redactor` to every record until the context exits."""
    _redactors.append(redactor)
    try:
        yield
    finally:
        _redactors.remove(redactor)


def _redact_record(record: logging.LogRecord) -> bool:
    text = _MESSAGE_FORMATTER.format(record)  # This includes any traceback.
    for redactor in _redactors:
        text = redactor(text)
    record.msg = truncate_middle(text, _MAX_RECORD_LENGTH)
    record.args = None
    record.exc_info = None
    record.exc_text = None
    return True
