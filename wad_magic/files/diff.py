"""Formatting the difference between two versions of a file as text of a bounded size."""

import stat
import tempfile
from pathlib import Path

from wad_magic.files.git import run_git
from wad_magic.storage.chunk_store import ChunkStore
from wad_magic.storage.history import FileChange, FileVersion, is_directory
from wad_magic.util.formatting import format_bytes

_MAX_COMPARED_BYTES = 5_000_000


def classify_change(change: FileChange) -> str:
    """Return "added", "deleted" or "changed"."""
    if change.old is None:
        return "added"
    if change.new is None:
        return "deleted"
    return "changed"


def format_diff(
    store: ChunkStore, change: FileChange, author_description: str, includes_hunks: bool
) -> str:
    """Return a header line for `change`, followed by its hunks if `includes_hunks` is true."""
    old = change.old
    new = change.new
    versions = [version for version in (old, new) if version]
    details = [f"{classify_change(change)} by {author_description}"]
    if old and new and old.mode != new.mode:
        details.append(f"{stat.filemode(old.mode)} → {stat.filemode(new.mode)}")
    sizes = " → ".join(format_bytes(v.size) for v in versions if not is_directory(v))
    hunks = ""
    if any(v.chunks is None or not store.has_chunks(v.chunks) for v in versions):
        details += [sizes, "no copy to compare"]
    elif not includes_hunks or any(version.size > _MAX_COMPARED_BYTES for version in versions):
        details += [sizes, "not compared"]
    elif _get_chunks(old) != _get_chunks(new):
        old_content = _read_content(store, old)
        new_content = _read_content(store, new)
        if b"\0" in old_content or b"\0" in new_content:
            details += [sizes, "binary"]
        else:
            hunks = _compute_hunks(old_content, new_content)
    suffix = "/" if all(map(is_directory, versions)) else ""
    return f"=== {change.path}{suffix} ({', '.join(filter(None, details))})\n{hunks}"


def _get_chunks(version: FileVersion | None) -> tuple[str, ...] | None:
    return version.chunks if version else None


def _read_content(store: ChunkStore, version: FileVersion | None) -> bytes:
    return b"".join(store.read_chunks(_get_chunks(version) or ()))


def _compute_hunks(old_content: bytes, new_content: bytes) -> str:
    """Return a unified diff without its file header.

    This uses git, because difflib can take minutes for a table with scattered changes.
    """
    with tempfile.TemporaryDirectory(prefix="wad-") as directory:
        old_path = Path(directory, "a")
        new_path = Path(directory, "b")
        old_path.write_bytes(old_content)
        new_path.write_bytes(new_content)
        output = run_git("diff", "--no-index", "--text", old_path, new_path).stdout
    _, separator, hunks = output.partition(b"\n@@")
    return (separator.removeprefix(b"\n") + hunks).decode(errors="replace")
