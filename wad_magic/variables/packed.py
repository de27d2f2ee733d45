"""A pickle in memory, as content-addressed blobs that refer to the original objects' bytes."""

from dataclasses import dataclass, field
from typing import Any

from xxhash import xxh3_128, xxh3_128_hexdigest

from wad_magic.variables.rebuild import Pickled

ATOMIC_TYPES = frozenset((str, bytes, int, float, bool, complex, type(None)))
LARGE_BLOB_BYTES = 1 << 16  # A blob of this size is not copied, and is stored in its own chunks.


@dataclass
class Blob:
    """A sequence of bytes, whose `parts` may still be the memory of the objects that own it."""

    parts: list[Any]
    may_hold_text: bool = True

    @property
    def size(self) -> int:
        return sum(map(len, self.parts))


@dataclass
class PackedPickle:
    """One pickle, with every blob that it needs."""

    pickled: Pickled = ("", ())
    blobs: dict[str, Blob] = field(default_factory=dict)
    objects: dict[int, Any] = field(default_factory=dict)  # By id. Other variables may share them.

    @property
    def fingerprint(self) -> str:
        stream_id, buffer_ids = self.pickled
        if not buffer_ids:
            return stream_id
        return xxh3_128_hexdigest("".join((stream_id, *buffer_ids)).encode())

    @property
    def size(self) -> int:
        return sum(blob.size for blob in self.blobs.values())

    def add_blob(self, parts: list[Any], may_hold_text: bool = True) -> str:
        """Add the blob that consists of `parts`, and return its id, which is its hash."""
        digest = xxh3_128()
        for part in parts:
            digest.update(part)
        blob_id = digest.hexdigest()
        self.blobs[blob_id] = Blob(parts, may_hold_text)
        return blob_id
