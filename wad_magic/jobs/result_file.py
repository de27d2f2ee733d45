"""The file in which a Python job returns its plots, its variables and its score.

Each record consists of the length of its header, the header in msgpack, and its blobs.
"""

import os
import struct
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO

import msgspec

CELL_RECORD_NAME = "<cell>"  # Written after each cell that completes.
SCORE_RECORD_NAME = "<score>"
_HEADER_LENGTH = struct.Struct("<Q")
_READ_SIZE_BYTES = 1 << 22


class RecordHeader(msgspec.Struct):
    """Describes a record. `name` is a variable, one of the names above, or "" for a plot."""

    name: str
    blob_sizes: dict[str, int] = msgspec.field(name="sizes")
    pickled: tuple[str, tuple[str, ...]] = ("", ())
    # False for a variable that is only read by the code in a requested one.
    is_requested: bool = msgspec.field(default=True, name="is_asked_for")
    score: float | None = None


class Record:
    """A record in the open file `fd`, whose blobs start at `offset`."""

    def __init__(self, header: RecordHeader, fd: int, offset: int) -> None:
        self.header = header
        self._fd = fd
        self._blob_offsets: dict[str, int] = {}
        for blob_id, size in header.blob_sizes.items():
            self._blob_offsets[blob_id] = offset
            offset += size
        self.end_offset = offset

    def get_blob_size(self, blob_id: str) -> int:
        return self.header.blob_sizes[blob_id]

    def read_blob(self, blob_id: str) -> Iterator[bytes]:
        """Yield the bytes of the blob `blob_id` in parts."""
        start = self._blob_offsets[blob_id]
        end = start + self.get_blob_size(blob_id)
        for offset in range(start, end, _READ_SIZE_BYTES):
            yield os.pread(self._fd, min(_READ_SIZE_BYTES, end - offset), offset)


def write_record(file: BinaryIO, header: RecordHeader, blob_parts: Iterable[Any] = ()) -> None:
    """Append a record. `blob_parts` are the bytes of the blobs, in the order of `header`."""
    encoded_header = msgspec.msgpack.encode(header)
    file.writelines([_HEADER_LENGTH.pack(len(encoded_header)), encoded_header, *blob_parts])
    file.flush()


def read_records(file: BinaryIO) -> Iterator[Record]:
    """Yield the complete records. The last one is incomplete if the job was killed in a write."""
    fd = file.fileno()
    file_size = os.fstat(fd).st_size
    offset = 0
    while offset + _HEADER_LENGTH.size <= file_size:
        (header_length,) = _HEADER_LENGTH.unpack(os.pread(fd, _HEADER_LENGTH.size, offset))
        offset += _HEADER_LENGTH.size
        if offset + header_length > file_size:
            return
        header = msgspec.msgpack.decode(os.pread(fd, header_length, offset), type=RecordHeader)
        record = Record(header, fd, offset + header_length)
        offset = record.end_offset
        if offset > file_size:
            return
        yield record
