"""Searching pickled data for text, without unpickling it."""

import pickletools
import re
from collections.abc import Collection, Iterable

from wad_magic.variables.packed import LARGE_BLOB_BYTES, Blob

_MAX_PARSED_BLOB_BYTES = LARGE_BLOB_BYTES // 4
_ENCODINGS = ("utf-8", "utf-32-le")  # Those of pickle and of numpy.


def contains_any_string(blobs: Iterable[Blob], strings: Collection[str]) -> bool:
    """Return whether any of `strings` occurs in `blobs`."""
    patterns = [
        re.compile(re.escape(string.encode(encoding, "replace")))
        for string in strings
        for encoding in _ENCODINGS
    ]
    parts = (part for blob in blobs if blob.may_hold_text for part in blob.parts)
    return any(pattern.search(part) for part in parts for pattern in patterns)


def list_strings(blobs: Iterable[Blob]) -> list[str]:
    """Return the strings in the small pickles among `blobs`, such as those of settings.

    Large pickles are skipped, because in enough data something always resembles a key.
    """
    strings: list[str] = []
    for blob in blobs:
        if blob.may_hold_text and blob.size < _MAX_PARSED_BLOB_BYTES:
            operations = pickletools.genops(b"".join(blob.parts))
            strings += [argument for _, argument, _ in operations if type(argument) is str]
    return strings
