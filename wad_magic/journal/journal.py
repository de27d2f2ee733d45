"""The append-only file of events. docs/journal.md describes the format."""

import mmap
import operator
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import reduce
from pathlib import Path

import msgspec

from wad_magic.errors import UserError
from wad_magic.journal.events import EVENT_CLASSES, Event
from wad_magic.journal.file_names import JOURNAL_FILE_NAME
from wad_magic.util.private_files import open_private, write_atomically
lazy from wad_magic.journal.migrations import upgrade_lines

FORMAT_VERSION = 3
_HEADER = b'{"wad_journal":%d}\n' % FORMAT_VERSION
_HEADER_PATTERN = re.compile(rb'{"wad_journal": ?(\d+)}\s+')
_MAX_HEADER_BYTES = 200

_decode_event = msgspec.json.Decoder(reduce(operator.or_, EVENT_CLASSES.values())).decode


def _encode_line_prefix(event_class: type[Event]) -> bytes:
    """Return the bytes that start the line of every event of `event_class`."""
    return b'{"type":"%s"' % str(event_class.__struct_config__.tag).encode()


class Journal:
    """Appends and reads events. Opening a journal of an older format upgrades it."""

    def __init__(self, directory: Path) -> None:
        self.path = directory / JOURNAL_FILE_NAME
        self.write_error = ""  # The error of the last write, or empty if it succeeded.
        has_header = self._validate_header()
        self._pending_bytes = b"" if has_header else _HEADER
        self._descriptor = open_private(self.path, os.O_RDWR | os.O_CREAT)
        self.size = self._find_from_end(b"\n", 1) + 1  # Excludes a partially written last line.

    def close(self) -> None:
        self.flush_events(to_disk=True)
        os.close(self._descriptor)

    def truncate_partial_line(self) -> None:
        """Remove the bytes after the last complete line."""
        os.ftruncate(self._descriptor, self.size)

    def append_event(self, event: Event) -> None:
        line = msgspec.json.encode(event)
        _decode_event(line)  # Validate it: one invalid line would make the journal unreadable.
        self._pending_bytes += line + b"\n"
        self.flush_events()

    def flush_events(self, to_disk: bool = False) -> bool:
        """Write the pending events, with `fsync` if `to_disk`, and return whether that succeeded.

        After a failed write, the events stay pending and the file has no partial line.
        """
        try:
            self._write_pending_bytes()
            if to_disk:
                os.fsync(self._descriptor)
        except OSError as error:
            self.write_error = f"Cannot write the journal {self.path}: {error.strerror}."
            with suppress(OSError):  # The next write starts at `size` in any case.
                self.truncate_partial_line()
        else:
            self.write_error = ""
        return not self.write_error

    def read_bytes_before(self, position: int, byte_count: int) -> bytes:
        """Return up to `byte_count` bytes that end at `position`."""
        start = max(0, position - byte_count)
        return os.pread(self._descriptor, min(position, byte_count), start)

    def read_recent_events(
        self, since: type[Event], count: int = 1, only: tuple[type[Event], ...] = ()
    ) -> Iterator[Event]:
        """Yield the events from the `count`-th last event of class `since` onwards.

        If there are fewer, start at the first event. `only` filters as in `read_events`.
        """
        start = self._find_from_end(b"\n" + _encode_line_prefix(since), count) + 1
        return self.read_events(start, only)

    def read_events(self, start: int, only: tuple[type[Event], ...] = ()) -> Iterator[Event]:
        """Yield the events from byte `start`. If `only` is not empty, skip all other classes."""
        selected_prefixes = tuple(map(_encode_line_prefix, only)) or b""
        end = self.size
        with self.path.open("rb") as file:
            file.seek(start)
            position = start
            if position == 0:
                position = len(file.readline())  # Skip the header.
            while position < end and (line := file.readline()):
                if line.startswith(selected_prefixes):
                    try:
                        yield _decode_event(line)
                    except ValueError as error:
                        reason = f"is damaged at byte {position}: {error}"
                        raise self._create_read_error(reason) from None
                position += len(line)

    def _write_pending_bytes(self) -> None:
        written_count = 0
        while written_count < len(self._pending_bytes):
            # Write at an explicit offset, because O_APPEND is not reliable on NFS.
            offset = self.size + written_count
            written_count += os.pwrite(
                self._descriptor, self._pending_bytes[written_count:], offset
            )
        self.size += written_count
        self._pending_bytes = b""

    def _find_from_end(self, search_bytes: bytes, count: int) -> int:
        """Return the offset of the `count`-th last `needle` in the complete lines, or -1."""
        if os.fstat(self._descriptor).st_size == 0:  # An empty file cannot be mapped.
            return -1
        with mmap.mmap(self._descriptor, 0, access=mmap.ACCESS_READ) as content:
            position = content.rfind(b"\n") + 1
            for _ in range(count):
                position = content.rfind(search_bytes, 0, position)
                if position < 0:
                    break
        return position

    def _validate_header(self) -> bool:
        """Return whether the file has a header, and upgrade a file of an older format.

        Raise `UserError` if the header is invalid or the format is newer than `FORMAT_VERSION`.
        """
        if not self.path.exists():
            return False
        with self.path.open("rb") as file:
            first_line = file.readline(_MAX_HEADER_BYTES)
            header = _HEADER_PATTERN.fullmatch(first_line)
            if not header:
                if _HEADER.startswith(first_line):  # The first write was interrupted.
                    return False
                raise self._create_read_error("is damaged: its first line is not a header")
            version = int(header[1])
            if version > FORMAT_VERSION:
                raise self._create_read_error(
                    f"has format {version}, from a newer wad_magic that you can upgrade to"
                )
            if version < FORMAT_VERSION:
                self._upgrade_file(version, file)
        return True

    def _upgrade_file(self, version: int, lines: Iterable[bytes]) -> None:
        try:
            with write_atomically(self.path) as file:
                file.write(_HEADER)
                file.writelines(upgrade_lines(version, lines))
                file.flush()
                os.fsync(file.fileno())
        except (ValueError, LookupError, TypeError) as error:
            raise self._create_read_error(f"is damaged: {error}") from None

    def _create_read_error(self, reason: str) -> UserError:
        return UserError(
            f"The journal {self.path} {reason}. It was not modified. "
            "Move it away to start with empty state."
        )
