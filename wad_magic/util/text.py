"""Truncating text, and sanitizing it for storage and display."""

import re

_CONTROL_CODE_PATTERN = re.compile(
    r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)|[\x00-\x08\x0b-\x1f\x7f-\x9f]"
)


def get_first_line(text: str, width: int = 80) -> str:
    """Return the first line of `text` within `width`, with an ellipsis if any text is omitted."""
    line, newline, _ = text.strip().partition("\n")
    if newline or len(line) > width:
        return line[: width - 1] + "…"
    return line


def truncate_middle(text: str, limit: int) -> str:
    """Return the head and tail of `text`, about `limit` characters in total."""
    if len(text) <= limit:
        return text
    part_length = max(1, limit // 2)
    omitted_length = len(text) - 2 * part_length
    return join_head_and_tail(text[:part_length], omitted_length, text[-part_length:])


def join_head_and_tail(head: str, omitted_length: int, tail: str) -> str:
    """Join `head` and `tail` with a line that states `omitted_length`."""
    return f"{head}\n[… {omitted_length:,} characters left out …]\n{tail}"


def replace_surrogates(text: str) -> str:
    """Replace the lone surrogates in `text`, which the API and the journal reject, with "?"."""
    return text.encode(errors="replace").decode()


def strip_control_codes(text: str) -> str:
    """Remove terminal escape sequences and control characters, and replace lone surrogates."""
    return _CONTROL_CODE_PATTERN.sub("", replace_surrogates(text))


def relocate_paths(text: str, directory: str, scratch_directory: str) -> str:
    """Replace `directory` with `scratch_directory` in the paths in `text`.

    Paths into a Python environment are unchanged, because the scratch directory has no copy of it.
    """
    pattern = rf"{re.escape(directory)}(?![\w.-])(?!/\S*(?:-packages|/bin/python))"
    return re.sub(pattern, lambda _: scratch_directory, text)
