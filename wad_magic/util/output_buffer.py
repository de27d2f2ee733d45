"""A buffer that holds a tool's output in bounded memory."""

import re
import threading
from collections.abc import Callable

from wad_magic.util.text import join_head_and_tail, replace_surrogates, strip_control_codes

MAX_FILE_OUTPUT_LENGTH = 60_000
_DEFAULT_OUTPUT_LENGTH = 20_000
# The head and the tail keep this much extra text, so that a secret that spans a cut is redacted.
_MARGIN_LENGTH = 4000
# Five or more identical lines, such as a library's warnings.
_REPEATED_LINE_PATTERN = re.compile(r"^(.{30,500}+\n)\1{4,}", re.MULTILINE)


class OutputBuffer:
    """The head and tail of a text, about `limit` characters in total. Any thread may write.

    If `from_terminal` is true, overwritten lines and control codes are removed and repeated lines
    are collapsed. Otherwise they are kept, as the content of a file requires.
    """

    def __init__(
        self, text: str = "", limit: int = _DEFAULT_OUTPUT_LENGTH, from_terminal: bool = True
    ) -> None:
        self.from_terminal = from_terminal
        self._max_part_length = limit // 2 + _MARGIN_LENGTH  # For each of the head and the tail.
        self._lock = threading.RLock()  # Reentrant, because a signal handler may print.
        self._head = ""
        self._tail_fragments: list[str] = []
        self._tail_length = 0
        self._omitted_length = 0
        self.write(text)

    def write(self, text: str) -> None:
        with self._lock:
            self._tail_fragments.append(text)
            self._tail_length += len(text)
            if self._tail_length > 4 * self._max_part_length:
                self._trim_tail()

    def get_text(self, redactor: Callable[[str], str]) -> str:
        """Return the text, passed through `redactor`, with a marker where part is omitted."""
        with self._lock:
            self._trim_tail()
            head = self._head
            tail = "".join(self._tail_fragments)
            omitted_length = self._omitted_length
        sanitize_text = strip_control_codes if self.from_terminal else replace_surrogates
        if omitted_length:
            head = redactor(sanitize_text(head))[:-_MARGIN_LENGTH]
            tail = redactor(sanitize_text(tail))[_MARGIN_LENGTH:]
            text = join_head_and_tail(head, omitted_length + 2 * _MARGIN_LENGTH, tail)
        else:
            text = redactor(sanitize_text(head + tail))
        if self.from_terminal:
            text = _REPEATED_LINE_PATTERN.sub(_format_repeated_line, text)
        return text

    def _trim_tail(self) -> None:
        """Reduce the tail to its maximum length. The first excess text becomes the head."""
        max_length = self._max_part_length
        text = "".join(self._tail_fragments)
        if self.from_terminal:
            text = _remove_overwritten_text(text)
        if len(text) > max_length and not self._head:
            self._head = text[:max_length]
            text = text[max_length:]
        self._omitted_length += max(0, len(text) - max_length)
        self._tail_fragments = [text[-max_length:]]
        self._tail_length = len(self._tail_fragments[0])


def _format_repeated_line(match: re.Match[str]) -> str:
    line = match[1]
    repeat_count = len(match[0]) // len(line) - 1
    return f"{line}[That line, {repeat_count:,} more times]\n"


def _remove_overwritten_text(text: str) -> str:
    """Keep only the last version of each line that a progress bar redraws after `\\r`."""
    if "\r" not in text:
        return text
    lines = text.replace("\r\n", "\n").split("\n")
    # A trailing "\r" is kept, because it makes the next write overwrite the line.
    return "\n".join(line[line.rstrip("\r").rfind("\r") + 1 :] for line in lines)
