"""A script that searches the journal `argv[1]` for the pattern on stdin.

In the kernel, a slow pattern would hold the GIL and could not be interrupted.
"""

import re
import sys
from collections import deque
from collections.abc import Iterator
from typing import Any

import msgspec

_MAX_MATCH_COUNT = 15
_EXCERPT_LENGTH = 700
_LEADING_CONTEXT_LENGTH = 250
_EVENT_TAGS = b"RunStarted TurnStarted Replied CallFinished MessageQueued CellsRan Saved JobEnded"
_LINE_PREFIXES = tuple(b'{"type":"%s"' % tag for tag in _EVENT_TAGS.split())

Passage = tuple[str, list[tuple[str, str]]]  # Its location, and its `(label, text)` parts.


def read_passages(journal_path: str) -> Iterator[Passage]:
    """Yield each reply, tool call, job result, user's message, cell and evaluation."""
    run_number = 0
    turn_number = 0
    calls: dict[str, Any] = {}
    with open(journal_path, "rb", buffering=1 << 20) as journal:  # noqa: PTH123
        for line in journal:
            if not (line.startswith(_LINE_PREFIXES) and line.endswith(b"\n")):
                continue
            event = msgspec.json.decode(line)
            location = f"run {run_number}, turn {turn_number}"
            match event:
                case {"type": "RunStarted"}:
                    run_number += 1
                    turn_number = 0
                case {"type": "TurnStarted"}:
                    turn_number = event["number"]
                case {"type": "Replied", "content": blocks}:
                    calls = {block["id"]: block for block in blocks if "input" in block}
                    yield location, [("you", _extract_text(blocks))]
                case {"type": "CallFinished"} if call := calls.get(event["id"]):
                    if call["name"] != "recall":
                        arguments = "\n".join(map(str, call["input"].values()))
                        result = _extract_text(event["content"])
                        yield location, [(call["name"], arguments), ("result", result)]
                case {"type": "JobEnded"}:
                    yield location, [("job", event["text"])]
                case {"type": "MessageQueued"}:
                    yield location, [("the user", event["text"])]
                case {"type": "CellsRan"}:
                    for cell in event["cells"]:
                        yield location, [("the user's cell", cell)]
                case {"verdict": {"feedback": feedback}}:
                    yield location, [("verdict", feedback)]


def search_journal(journal_path: str, pattern: str) -> str:
    """Return excerpts of the latest matches, or "" if there is none or `pattern` is invalid."""
    try:
        regex = re.compile(_lowercase_pattern(pattern), re.MULTILINE)
    except re.error:
        return ""
    latest_matches: deque[Passage] = deque(maxlen=_MAX_MATCH_COUNT)
    match_count = 0
    for location, parts in read_passages(journal_path):
        if any(text and regex.search(text.lower()) for _, text in parts):
            latest_matches.append((location, parts))
            match_count += 1
    lines = []
    for location, parts in latest_matches:
        lines.append(f"--- {location}")
        lines.extend(f"[{label}] {_format_excerpt(text, regex)}" for label, text in parts)
    if match_count > _MAX_MATCH_COUNT:
        lines.append(
            f"[These are the last {_MAX_MATCH_COUNT} of {match_count:,} matches. "
            "Narrow it for the others.]"
        )
    return "\n".join(lines)


def _extract_text(blocks: list[dict[str, Any]]) -> str:
    return "\n".join(filter(None, (block.get("text") or block.get("thinking") for block in blocks)))


def _lowercase_pattern(pattern: str) -> str:
    """Lowercase `pattern`, except for its escapes and `(?P`.

    Lowercasing both the pattern and the text is several times faster than `re.IGNORECASE`.
    """
    return re.sub(
        r"\\.|\(\?P|([^\\(]+)", lambda match: match[0].lower() if match[1] else match[0], pattern
    )


def _format_excerpt(text: str, regex: re.Pattern[str]) -> str:
    """Return the part of `text` around its first match, or its beginning if it has none."""
    start = 0
    if match := regex.search(text.lower()):
        start = max(0, min(match.start() - _LEADING_CONTEXT_LENGTH, len(text) - _EXCERPT_LENGTH))
    end = start + _EXCERPT_LENGTH
    prefix = "…" if start > 0 else ""
    suffix = "…" if end < len(text) else ""
    return f"{prefix}{text[start:end]}{suffix}"


def main() -> None:
    journal_path = sys.argv[1]
    pattern = sys.stdin.buffer.read().decode()
    output = search_journal(journal_path, pattern)
    if not output and re.search(r"[(\[*+?$]", pattern):  # The pattern may be literal text.
        output = search_journal(journal_path, re.escape(pattern))
    sys.stdout.buffer.write((output or "Nothing matches.").encode())


if __name__ == "__main__":
    main()
