"""Splitting the options at the start of a command from the free text after them."""

import difflib
import re

from wad_magic.errors import UserError

type RawOptions = dict[str, str]  # Unvalidated values, by option name without the dashes.

# The placeholder that the help shows for each option's value. A flag has none.
OPTION_METAVARS = {
    "model": "ID",
    "effort": "LEVEL",
    "budget": "USD",
    "notify": "URL",
    "check": '"COMMAND"',
    "maximize": '"EXPR"',
    "minimize": '"EXPR"',
    "protect": "NAME",
    "allow-write": "PATH",
    "keep-best": "",
    "target": "VALUE",
    "repeats": "N",
}
REPEATABLE_OPTIONS = ("protect", "allow-write")  # Their values are joined by newlines.
_CODE_OPTIONS = ("check", "maximize", "minimize")
_OPTION_ALIASES = {
    "maximise": "maximize",
    "minimise": "minimize",
    "allow_write": "allow-write",
    "keep_best": "keep-best",
    "keepbest": "keep-best",
}
_MIN_MISPLACED_OPTION_SIMILARITY = 0.8
# Word processors turn two hyphens into a dash, and straight quotes into curly ones.
_OPTION_PATTERN = re.compile(r"(?:--?|[\u2013\u2014])([A-Za-z][\w-]*)(?:\s*=\s*|\s+|$)")
_VALUE_PATTERN = re.compile(
    r'(?:"(?P<double_quoted>(?:\\.|[^"\\])*)"'
    r"|'(?P<single_quoted>[^']*)'"
    r"|\u201c(?P<curly_quoted>[^\u201d]*)\u201d"
    r"""|(?P<unquoted>[^\s"'\u201c]\S*))(?:\s+|$)"""
)
_MISPLACED_OPTION_PATTERN = re.compile(r"(?<!\S)(?:--|\u2014)([A-Za-z][A-Za-z_-]*)(?![\w-])")
_CODE_CONTINUATION_PATTERN = re.compile(r"[-+*/&|]+\s|\S+(\.py|\.sh|/)(\s|$)")
_BUDGET_WITHOUT_DASHES_PATTERN = re.compile(r"budget[\s=:$]+\d", re.IGNORECASE)
_END_OF_OPTIONS_PATTERN = re.compile(r"(?<!\S)--(?:\s+|$)")


def parse_options(text: str) -> tuple[RawOptions, str]:
    """Return the options at the start of `text`, and the unchanged free text after them."""
    raw_options: RawOptions = {}
    while option := _OPTION_PATTERN.match(text):
        name = _resolve_option_name(option)
        if not OPTION_METAVARS[name] and "=" not in option[0]:
            raw_options[name] = "true"
            text = text[option.end() :]
            continue
        value, text = _parse_value(name, text[option.end() :])
        if name not in raw_options:
            raw_options[name] = value
        elif name in REPEATABLE_OPTIONS:
            raw_options[name] += f"\n{value}"
        else:
            raise UserError(f"--{name} is given twice.")
    if separator := _END_OF_OPTIONS_PATTERN.match(text):
        return raw_options, text[separator.end() :]
    _reject_misplaced_options(text)
    return raw_options, text


def _resolve_option_name(option: re.Match[str]) -> str:
    typed_name = option[1].lower()
    name = _OPTION_ALIASES.get(typed_name, typed_name)
    if name not in OPTION_METAVARS:
        matches = difflib.get_close_matches(name, OPTION_METAVARS, 1)
        hint = f"Did you mean --{matches[0]}?" if matches else "Quote a value that has spaces."
        raise UserError(f"Unknown option {option[0].strip()}. {hint} See %wad help.")
    return name


def _parse_value(name: str, text: str) -> tuple[str, str]:
    """Return the value of the option `name` at the start of `text`, and the remaining text."""
    match = _VALUE_PATTERN.match(text)
    if not match or (match["unquoted"] or "").startswith("--"):
        raise UserError(f"--{name} needs a value, with any quote closed.")
    remainder = text[match.end() :]
    if match["unquoted"]:
        if name in _CODE_OPTIONS and _CODE_CONTINUATION_PATTERN.match(remainder):
            raise UserError(f"Put the whole value of --{name} in quotes, to show where it ends.")
        return match["unquoted"], remainder
    if match["double_quoted"]:
        return match["double_quoted"].replace('\\"', '"'), remainder
    return match["single_quoted"] or match["curly_quoted"] or "", remainder


def _reject_misplaced_options(free_text: str) -> None:
    """Raise `UserError` if `free_text` contains what was probably meant as an option."""
    if _BUDGET_WITHOUT_DASHES_PATTERN.match(free_text):
        raise UserError("For a budget, write --budget USD. If that is the task, put -- before it.")
    text_before_separator = _END_OF_OPTIONS_PATTERN.split(free_text)[0]
    for option in _MISPLACED_OPTION_PATTERN.finditer(text_before_separator):
        name = option[1].lower()
        if difflib.get_close_matches(name, OPTION_METAVARS, 1, _MIN_MISPLACED_OPTION_SIMILARITY):
            raise UserError(
                f"{option[0]} comes after the task. Put options first or, if it is part of the "
                "task, put -- before the task."
            )
