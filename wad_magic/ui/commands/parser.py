"""Parsing the text after `%wad` into a command and its arguments."""

import difflib
import re

from wad_magic.errors import UserError
from wad_magic.ui.commands.arguments import CommandLine
from wad_magic.ui.commands.command import Invocation
from wad_magic.ui.commands.durations import looks_like_duration
from wad_magic.ui.commands.option_parser import parse_options
from wad_magic.ui.commands.table import COMMANDS, START_COMMAND_NAME, list_subcommands
from wad_magic.util.text import replace_surrogates

_MAX_COMMAND_LENGTH = 200_000
_MAX_QUOTED_LENGTH = 60
_MIN_SUGGESTION_SIMILARITY = 0.7
_SUBCOMMAND_ALIASES = {"delete": "del", "remove": "del", "rm": "del", "list": ""}
_SUGGESTED_COMMANDS = {
    "stop": "off",
    "cancel": "off",
    "quit": "off",
    "continue": "resume",
    "on": "resume",
}
_FIRST_WORD_PATTERN = re.compile(r"(\S*)\s*(.*)", re.DOTALL)


def parse_command(text: str, body: str | None, now: float) -> Invocation:
    """Return the invocation that `text`, the line after `%wad`, denotes. It has no side effects.

    `body` is that of a cell magic, and `now` is the time from which `until` counts. Raises
    `UserError` for invalid syntax.
    """
    text = replace_surrogates(text).strip()
    body = _normalize_body(body or "")
    if len(text) + len(body) > _MAX_COMMAND_LENGTH:
        raise UserError(
            f"The command has over {_MAX_COMMAND_LENGTH:,} characters. "
            "Put the text in a file, and give its path."
        )
    name, argument_text = _split_command_name(text)
    if body and (not text or name.startswith("-")):
        return _parse_implicit_say(text, body)
    command = COMMANDS.get(name)
    if command is None:
        raise UserError(_describe_unknown_command(name))
    line = CommandLine(argument_text, body, now, command.usage)
    values = tuple(argument.read_value(line) for argument in command.arguments)
    if extra_text := line.remainder or line.body:
        raise UserError(
            f"%wad {name} takes no further text, but got {extra_text[:_MAX_QUOTED_LENGTH]!r}."
        )
    return Invocation(command, values)


def _normalize_body(body: str) -> str:
    body = replace_surrogates(body).replace("\r\n", "\n").strip("\n")
    return body if body.strip() else ""


def _parse_implicit_say(option_text: str, body: str) -> Invocation:
    """Parse a `%%wad` cell whose first line has no command, so that `body` is a message."""
    raw_options, remainder = parse_options(option_text)
    if remainder:
        raise UserError("Put the duration before the options: %%wad 4 --budget 5")
    return Invocation(COMMANDS["say"], (raw_options, body))


def _split_command_name(text: str) -> tuple[str, str]:
    """Return the command's name, which may be unknown, and the text of its arguments."""
    if looks_like_duration(text):
        return START_COMMAND_NAME, text
    word, remainder = _split_first_word(text)
    if word in ("help", "?", "-h", "--help"):
        return "help", ""
    group_name = word.removesuffix("s")
    subcommands = list_subcommands(group_name)
    if not subcommands:
        return word or "status", remainder
    subcommand, argument_text = _split_first_word(remainder)
    subcommand = _SUBCOMMAND_ALIASES.get(subcommand, subcommand)
    if not subcommand:
        return f"{group_name}s", argument_text
    if subcommand not in subcommands:
        raise UserError(
            f"%wad {group_name} takes {', '.join(subcommands[:-1])} or {subcommands[-1]}. "
            f"Did you mean: %wad {group_name} {subcommands[0]} {remainder}"
        )
    return f"{group_name} {subcommand}", argument_text


def _split_first_word(text: str) -> tuple[str, str]:
    """Return the first word of `text` in lower case, and the unchanged text after it."""
    match = _FIRST_WORD_PATTERN.match(text)
    assert match
    return match[1].lower(), match[2]


def _describe_unknown_command(name: str) -> str:
    if name.startswith("-") or name in ("start", "run", "for"):
        return f"The duration comes first, not {name!r}: %wad 2h --budget 5 <task>"
    if name in _SUGGESTED_COMMANDS:
        hint = f"Did you mean %wad {_SUGGESTED_COMMANDS[name]}?"
    elif matches := difflib.get_close_matches(name, COMMANDS, 1, _MIN_SUGGESTION_SIMILARITY):
        hint = f"Did you mean %wad {matches[0]}?"
    else:
        hint = "A task follows a duration: %wad 4 <task>."
    return f"Unknown command {name!r}. {hint} See %wad help."
