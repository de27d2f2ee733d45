"""The file in which the recorder keeps its claims, so that they outlast it."""

import json
import os
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from wad_magic.util.file_signature import Signature
from wad_magic.util.private_files import open_private, write_atomically

_PENDING = "pending"
_RELEASED = "released"
_ANY_PATH = ""
_MIN_COMPACTION_LINE_COUNT = 10_000
_MAX_LINES_PER_PATH = 4


class WriteLog:
    """One JSON line for each change to a claim. The last line about a path takes precedence.

    `claims` has the signature in which the agent left each path. `uncertain_paths` are those that
    another author wrote concurrently, or that were pending when an earlier recorder was killed.
    """

    def __init__(self, path: Path) -> None:
        self.claims: dict[str, Signature] = {}
        self.uncertain_paths: set[str] = set()
        self._path = path
        self._buffered_lines: list[str] = []
        self._descriptor = open_private(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        lines = path.read_bytes().splitlines()
        self._line_count = len(lines)
        for line in lines:
            with suppress(ValueError):  # A damaged line loses only its own claim.
                self._load_entry(*json.loads(line))

    @property
    def has_gap(self) -> bool:
        """Whether a write to some path that is not known may have been missed."""
        return _ANY_PATH in self.uncertain_paths

    def mark_gap(self) -> None:
        if not self.has_gap:
            self.mark_uncertain(_ANY_PATH)

    def mark_uncertain(self, path: str) -> None:
        self._load_entry(path, _PENDING)
        self.mark_pending(path)

    def mark_pending(self, path: str) -> None:
        """Make `path` uncertain for a later recorder, unless `set_claim` follows."""
        self._append_entry(path, _PENDING)

    def set_claim(self, path: str, signature: Signature | None) -> None:
        """Claim `path` while it has `signature`, or release it if that is None."""
        state = _RELEASED if signature is None else signature
        self._load_entry(path, state)
        self._append_entry(path, state)

    def flush_entries(self) -> None:
        if self._buffered_lines:
            with suppress(OSError):  # On a full disk the claims are still in memory.
                os.write(self._descriptor, "".join(self._buffered_lines).encode())
            self._buffered_lines.clear()

    def clear_claims(self, pending: Collection[str]) -> None:
        self.claims.clear()
        self.uncertain_paths.clear()
        self._rewrite_file(pending)

    def compact_if_due(self, pending: Collection[str]) -> None:
        path_count = len(self.claims) + len(pending)
        if self._line_count > _MIN_COMPACTION_LINE_COUNT + _MAX_LINES_PER_PATH * path_count:
            self._rewrite_file(pending)

    def _load_entry(self, path: str, state: str | Signature) -> None:
        self.claims.pop(path, None)
        self.uncertain_paths.discard(path)
        if not isinstance(state, str):
            self.claims[path] = tuple(state)
        elif state == _PENDING:
            self.uncertain_paths.add(path)

    def _append_entry(self, path: str, state: str | Signature) -> None:
        self._line_count += 1
        self._buffered_lines.append(_encode_entry(path, state))

    def _rewrite_file(self, pending: Collection[str]) -> None:
        entries = self.claims | dict.fromkeys([*self.uncertain_paths, *pending], _PENDING)
        self._line_count = len(entries)
        self.flush_entries()
        with suppress(OSError):  # On a full disk the old file stays in use.
            with write_atomically(self._path) as file:
                file.writelines(_encode_entry(*entry).encode() for entry in entries.items())
            os.close(self._descriptor)
            self._descriptor = open_private(self._path, os.O_WRONLY | os.O_APPEND)


def _encode_entry(path: str, state: str | Signature) -> str:
    encoded_state = f'"{state}"' if isinstance(state, str) else list(state)
    return f"[{json.dumps(path)}, {encoded_state}]\n"
