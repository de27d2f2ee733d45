"""Reading a text file or a notebook for the `read` tool."""

import json
from collections.abc import Iterator
from pathlib import Path

from wad_magic.tools.errors import ToolCallError
from wad_magic.util.mime_bundles import format_notebook_lines
from wad_magic.util.output_buffer import MAX_FILE_OUTPUT_LENGTH

_MAX_NOTEBOOK_BYTES = 200_000_000
_MAX_TEXT_LENGTH = MAX_FILE_OUTPUT_LENGTH - 500  # The remainder is reserved for notes.
_BINARY_PROBE_LENGTH = 8000


def read_text(path: Path, first_line: int, last_line: int) -> str:
    """Return the lines of `path` in an inclusive range, truncated to the output limit.

    Lines count from 1. A `last_line` below 1 selects the rest of the file.
    """
    fragments: list[str] = []
    total_length = 0
    line_number = 1
    for fragment in _read_fragments(path):
        if 0 < last_line < line_number:
            break
        if line_number >= first_line:
            total_length += len(fragment)
            if total_length > _MAX_TEXT_LENGTH:
                text = "".join(fragments) or fragment[:_MAX_TEXT_LENGTH]
                note = f"[It goes on: line {line_number} is too much. Use view_range or bash.]"
                return f"{text}\n{note}"
            fragments.append(fragment)
        if fragment.endswith("\n"):
            line_number += 1
    text = "".join(fragments)
    if "\ufffd" in text:
        text += "\n[\ufffd stands for bytes that are not UTF-8. Edit this file with Python.]"
    if not text and first_line > 1:
        return "[The file has no such lines.]"
    return text


def _read_fragments(path: Path) -> Iterator[str]:
    """Yield the lines of `path`, splitting a text file's long lines to bound the memory use."""
    if text := _format_notebook(path):
        yield from (f"{line}\n" for line in text.split("\n"))
        return
    with path.open(encoding="utf-8-sig", errors="replace", newline="\n") as file:
        if "\0" in file.read(_BINARY_PROBE_LENGTH):
            raise ToolCallError(f"{path.name} is not UTF-8 text. Open it with the python tool.")
        file.seek(0)
        while fragment := file.readline(_MAX_TEXT_LENGTH):
            yield fragment


def _format_notebook(path: Path) -> str:
    """Return the cells and outputs of the notebook `path` as text, or "" for any other file."""
    if path.suffix.lower() != ".ipynb" or path.stat().st_size > _MAX_NOTEBOOK_BYTES:
        return ""
    try:
        return "\n".join(format_notebook_lines(json.loads(path.read_bytes())["cells"]))
    except ValueError, LookupError, TypeError, AttributeError, RecursionError:
        return ""  # A malformed notebook is read as plain text.
