"""Finding secrets by the names that they are assigned to, in code, configuration and output.

Every pattern has bounded backtracking, so the search takes linear time.
"""

import re
from collections.abc import Iterator

from wad_magic.redaction.names import (
    NAME_KEYWORD_REGEX,
    SecretLikelihood,
    classify_name,
    is_plain_word,
    is_random_string,
    is_secret,
)
from wad_magic.redaction.patterns import Span

_MAX_NAME_PART_LENGTH = 60  # On each side of the start of a keyword.
_PRECEDING_TEXT_LENGTH = 60
_FOLLOWING_TEXT_LENGTH = 300
_MAX_NEARBY_KEY_DISTANCE = 40
_MAX_SECTION_DISTANCE = 2000

_NAME_KEYWORD_PATTERN = re.compile(NAME_KEYWORD_REGEX.encode())
_NAME_TAIL_PATTERN = re.compile(rf"[\w-]{{0,{_MAX_NAME_PART_LENGTH}}}+")
_REVERSED_NAME_HEAD_PATTERN = re.compile(r"[\w-]*")
_QUOTED_VALUE_REGEX = r"""[rRbBuUfF]{0,2}(?:
    (?P<delimiter>\"\"\"|\'\'\')\s{0,20}(?P<triple>[\s\S]{1,2000}?)\s{0,20}(?P=delimiter)
    | \\"(?P<escaped>[^"\n]{1,2000}?)\\"   # In a notebook's JSON.
    | "(?P<double>(?:[^"\\\n]|\\.){1,2000}+)" | '(?P<single>(?:[^'\\\n]|\\.){1,2000}+)'
)"""
# The operator and the value that follow a name. The last matched group is the value.
_ASSIGNMENT_PATTERN = re.compile(
    rf"""(?:
        (?P<operator> (?:\\?["'])?\]?[ \t]{{0,40}}
            (?::[\w\[\] |.]{{1,40}}?=|=>|:=|[:=])(?!=)[ \t]{{0,40}}
        | ["'],\ ?(?:default=)? | \ {{1,60}}str\ {{1,60}} | \  )
    )(?: (?:SecretStr\(|\(\s{{0,40}})?{_QUOTED_VALUE_REGEX}
        | (?P<unquoted>[^\s"'`]{{1,2000}}+) )""",
    re.VERBOSE,
)
_VALUE_SEPARATOR_PATTERN = re.compile(r"[&;,)\]}\\]")
_CODE_PATTERN = re.compile(r"[A-Za-z_][\w.]*(?:[(\[].*|[,):]*)|[(\[{|>*&!].*")
# A line also starts after an escaped newline, and after the prefix that grep or diff adds.
_LINE_START_PATTERN = re.compile(r"(?:^|\n|\\n|:\d+:)[ \t+-]*$")
_LINE_END_PATTERN = re.compile(r"[ \t\r]*(?:$|\n|#)")
_INI_SECTION_PATTERN = re.compile(r"^\[[\w .-]+\]\r?$", re.MULTILINE)
_EARLIER_TARGETS_PATTERN = re.compile(r"(?:^|\n)[ \t]*((?:\w+, ?)+)\Z")
_NEXT_STRING_PATTERN = re.compile(r"""["'], ?["']([^"'\n]{1,200})""")
_NEARBY_KEY_PATTERN = re.compile(r"""(?:["'>]|Token |value: )([\w+/=-]{20,})(?![\w.])""")


def find_secret_names(text: str) -> Iterator[Span]:
    """Yield the span of each name in `text` that may hold a secret."""
    # This preserves the offsets, and is several times faster than re.IGNORECASE.
    lowercase_bytes = text.encode("ascii", "replace").lower()
    end = 0
    for keyword in _NAME_KEYWORD_PATTERN.finditer(lowercase_bytes):
        keyword_start = keyword.start()
        if keyword_start < end:  # The keyword is part of the previous name.
            continue
        preceding_text = text[max(0, keyword_start - _MAX_NAME_PART_LENGTH) : keyword_start]
        head = _REVERSED_NAME_HEAD_PATTERN.match(preceding_text[::-1])
        tail = _NAME_TAIL_PATTERN.match(text, keyword_start)
        assert head  # Both patterns match the empty string.
        assert tail
        start = keyword_start - head.end()
        end = tail.end()
        if text[start - 1 : start + 1] == "\\n":  # The "n" belongs to an escaped newline.
            start += 1
        name = text[start:end]
        if classify_name(name):
            yield Span(start, end, name)


def find_assigned_secrets(text: str) -> Iterator[Span]:
    """Yield the span of each secret in `text` that follows its name."""
    for name_span in find_secret_names(text):
        secret_span = _find_assigned_secret(text, name_span) or _find_nearby_key(text, name_span)
        if secret_span:
            yield secret_span


def _find_assigned_secret(text: str, name_span: Span) -> Span | None:
    """Return the span of the value assigned to the name at `name_span`, if it is a secret."""
    name = name_span.name
    preceding_text = text[max(0, name_span.start - _PRECEDING_TEXT_LENGTH) : name_span.start]
    offsets = _find_value_offsets(text, name_span, preceding_text)
    if offsets is None:
        return None
    start, end = offsets
    value = text[start:end]
    if not is_secret(name, value):
        return None
    # In records of words, a quoted "token" is only the name of a column.
    may_be_column = (
        preceding_text.endswith(("'", '"')) and classify_name(name) < SecretLikelihood.CERTAIN
    )
    if may_be_column and not any(map(str.isdigit, value)):
        return None
    return Span(start, end, name)


def _find_nearby_key(text: str, name_span: Span) -> Span | None:
    """Return the span of a long random string shortly after `name_span`, in any syntax."""
    if classify_name(name_span.name) <= SecretLikelihood.POSSIBLE:
        return None
    offset = name_span.end
    nearby_text, _, later_lines = text[offset : offset + _FOLLOWING_TEXT_LENGTH].partition("\n")
    if later_lines.lstrip().startswith("value:"):  # A YAML pair of "name" and "value".
        nearby_text = f"{nearby_text}\n{later_lines}"
    for match in _NEARBY_KEY_PATTERN.finditer(nearby_text):
        # The name "key" selects the strictest test of the value.
        if match.start() < _MAX_NEARBY_KEY_DISTANCE and is_secret("key", match[1]):
            return Span(offset + match.start(1), offset + match.end(1), name_span.name)
    return None


def _find_value_offsets(text: str, name_span: Span, preceding_text: str) -> tuple[int, int] | None:
    """Return `(start, end)` of the literal that is assigned to the name at `name_span`."""
    match = _ASSIGNMENT_PATTERN.match(text, name_span.end)
    if not (match and match.lastgroup):
        return None
    operator = match["operator"]
    # A space assigns only after a command-line option and in `%env NAME value`.
    if operator == " " and not (
        name_span.name.startswith("--") or preceding_text.endswith("%env ")
    ):
        return None
    if "," in operator:  # A comma assigns only a default, as in `os.getenv("NAME", "value")`.
        is_lookup = preceding_text[:-1].endswith(("env(", "get(", "setdefault("))
        if (is_lookup or "default" in operator) and not match["unquoted"]:
            return match.span(match.lastgroup)
        return None
    if match["unquoted"]:
        return _find_unquoted_offsets(match, name_span.name, preceding_text)
    start, end = match.span(match.lastgroup)
    # In `user, password = "me", "…"`, skip one string for each earlier target.
    if earlier_targets := _EARLIER_TARGETS_PATTERN.search(preceding_text):
        for _ in range(earlier_targets[1].count(",")):
            if next_string := _NEXT_STRING_PATTERN.match(text, end):
                start, end = next_string.span(1)
    return start, end


def _find_unquoted_offsets(
    assignment: re.Match[str], name: str, preceding_text: str
) -> tuple[int, int] | None:
    """Return `(start, end)` of the unquoted value in `assignment`, if it is a literal."""
    text = assignment.string
    value = assignment["unquoted"]
    start, end = assignment.span("unquoted")
    ends_line = bool(_LINE_END_PATTERN.match(text, end))
    is_whole_line = ends_line and bool(_LINE_START_PATTERN.search(preceding_text))
    is_export = ends_line and preceding_text.endswith("export ")
    if not (is_whole_line or is_export):
        end = start + len(_VALUE_SEPARATOR_PATTERN.split(value, maxsplit=1)[0])
    section_search_start = max(0, start - _MAX_SECTION_DISTANCE)
    if is_whole_line and _INI_SECTION_PATTERN.search(text, section_search_start, start):
        return start, end
    if _is_literal(name, assignment["operator"], value, preceding_text, is_whole_line):
        return start, end
    return None


def _is_literal(
    name: str, operator: str, value: str, preceding_text: str, is_whole_line: bool
) -> bool:
    """Return whether the unquoted `value` is a string, as in a shell or YAML, not code or prose."""
    if operator.strip() in ("str", ""):  # The output of `%whos`, or an option's argument.
        is_metavariable = operator == " " and value.isupper()
        return not (value.startswith("-") or is_metavariable)
    if re.match(r"[\w.]+[(\[]", value) and not is_random_string(value):  # A call or a subscript.
        return False
    word = value.rstrip(",):")
    resembles_code = bool(_CODE_PATTERN.fullmatch(value))
    if operator == "=":
        is_argument = preceding_text.endswith(("(", ", ", "  ", ".")) or value.endswith((",", ")"))
        if not is_argument:
            is_attribute_access = is_whole_line and "." in value and resembles_code
            return name.isupper() or not is_attribute_access
    elif operator.strip() == ":" and is_whole_line:
        is_type = resembles_code and classify_name(word) and ("." in word or word[0].isupper())
        return not (is_type or value.endswith(",") or value[0] in "{[|>*&!")
    if resembles_code and not is_random_string(word):
        if not re.fullmatch(r"[a-zA-Z_]{4,}\d+", word):  # Such as the password "hunter2".
            return False
        return not (classify_name(word) or preceding_text.endswith("  "))
    if is_plain_word(word):
        return False
    return classify_name(name) is SecretLikelihood.CERTAIN or is_random_string(word)
