"""The debug file of the `wad_magic` logger, which is private and bounded in size."""

import contextvars
import logging
from io import TextIOWrapper
from logging.handlers import RotatingFileHandler
from pathlib import Path
from typing import override

from wad_magic.util.loggers import enable_loggers, package_logger
from wad_magic.util.private_files import open_private

DEBUG_LOG_NAME = "debug.log"
_MAX_FILE_BYTES = 1_000_000
_LINE_FORMAT = "%(asctime)s %(levelname)s %(process)d %(threadName)s %(name)s: %(message)s"


class DebugLogHandler(RotatingFileHandler):
    """Writes to a file in `state_directory`, and keeps one older file."""

    def __init__(self, state_directory: Path) -> None:
        path = state_directory / DEBUG_LOG_NAME
        super().__init__(path, maxBytes=_MAX_FILE_BYTES, backupCount=1, delay=True)
        self.setFormatter(logging.Formatter(_LINE_FORMAT))

    def attach_to_logger(self) -> None:
        """Receive the package's records. Repeat this after code that may configure `logging`."""
        enable_loggers()
        package_logger.addHandler(self)

    def detach_from_logger(self) -> None:
        package_logger.removeHandler(self)
        self.close()

    @override
    def emit(self, record: logging.LogRecord) -> None:
        # In the agent's context, the sandbox would refuse to open or rotate the file.
        contextvars.Context().run(super().emit, record)

    @override
    def handleError(self, record: logging.LogRecord) -> None:
        """Drop `record`. The default prints to the user's cell, and a full disk is reported."""

    @override
    def _open(self) -> TextIOWrapper:
        return open(self.baseFilename, "a", encoding="utf-8", errors="replace", opener=open_private)
