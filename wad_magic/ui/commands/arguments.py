"""The kinds of argument: how each is shown in the help, read from a line, and completed."""

import re
import shlex
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from wad_magic.checkpoints.turns import TurnSelector
from wad_magic.errors import UserError
from wad_magic.ui.commands.durations import parse_duration
from wad_magic.ui.commands.option_parser import OPTION_METAVARS, RawOptions, parse_options

_DEFAULT_STEP_COUNT = 5
_MAX_DIGIT_COUNT = 9
_RUNS_AGO_PATTERN = re.compile(r"--runs?-ago[\s=]*(\S*)", re.IGNORECASE)


@dataclass
class CommandLine:
    """The part of a command that its arguments have not consumed yet."""

    remainder: str
    body: str  # The body of a cell magic, or "".
    now: float
    usage: str  # The command's usage, for error messages.

    def consume_remainder(self) -> str:
        text = self.remainder
        self.remainder = ""
        return text

    def require_argument(self, name: str) -> None:
        """Raise `UserError` if no text remains for the argument `name`."""
        if not self.remainder:
            raise self.create_usage_error(f"The argument {name} is missing.")

    def parse_integer(self, text: str, minimum: int = 0) -> int:
        if not (text.isdecimal() and len(text) <= _MAX_DIGIT_COUNT and int(text) >= minimum):
            raise self.create_usage_error(
                f"Expected a whole number from {minimum} up, not {text!r}."
            )
        return int(text)

    def create_usage_error(self, message: str) -> UserError:
        return UserError(f"{message} Usage: {self.usage}")


@dataclass(frozen=True)
class Argument:
    """A kind of argument. `read_value` consumes its text and returns the handler's value."""

    usage: str
    read_value: Callable[[CommandLine], object]
    completions: tuple[str, ...] = ()


class Duration(NamedTuple):
    """The requested length of a run."""

    seconds: float
    # For `until`, the time from which `seconds` counts, so that the deadline does not move while
    # the SDK loads. Otherwise None: the duration counts from the start of the run.
    reference_time: float | None


def _read_optional_text(line: CommandLine) -> str:
    _merge_body(line)
    return line.consume_remainder()


def _read_required_text(line: CommandLine) -> str:
    _merge_body(line)
    line.require_argument("TEXT")
    return line.consume_remainder()


def _merge_body(line: CommandLine) -> None:
    line.remainder = "\n".join(filter(None, (line.remainder, line.body)))
    line.body = ""


def _read_focus(line: CommandLine) -> str:
    if _read_options(line):
        raise line.create_usage_error("This command takes no options.")
    return _read_optional_text(line)


def _read_duration(line: CommandLine) -> Duration:
    is_end_time = line.remainder[0].isalpha()
    seconds, line.remainder = parse_duration(line.remainder, line.now)
    return Duration(seconds, line.now if is_end_time else None)


def _read_extension_seconds(line: CommandLine) -> float:
    if line.remainder.lower().lstrip("+").startswith(("until", "til")):
        raise UserError(f"extend takes a length. To name the end, use: %wad {line.remainder}")
    line.require_argument("DURATION")
    seconds, line.remainder = parse_duration(line.remainder.lstrip("+"), line.now)
    return seconds


def _read_options(line: CommandLine) -> RawOptions:
    raw_options, line.remainder = parse_options(line.remainder)
    return raw_options


def _read_runs_ago(line: CommandLine) -> int:
    match = _RUNS_AGO_PATTERN.search(line.remainder)
    line.remainder = _RUNS_AGO_PATTERN.sub("", line.remainder, count=1).strip()
    return line.parse_integer(match[1]) if match else 0


def _read_item_number(line: CommandLine) -> int:
    return line.parse_integer(line.consume_remainder())


def _read_step_count(line: CommandLine) -> int:
    text = line.consume_remainder()
    return line.parse_integer(text, minimum=1) if text else _DEFAULT_STEP_COUNT


def _read_optional_turn(line: CommandLine) -> TurnSelector | None:
    parts = line.consume_remainder().split(maxsplit=1)
    if not parts:
        return None
    if len(parts) > 1:
        line.remainder = parts[1]
    if parts[0].lower() == "best":
        return "best"
    return line.parse_integer(parts[0])


def _read_required_turn(line: CommandLine) -> TurnSelector | None:
    line.require_argument("N")
    return _read_optional_turn(line)


def _read_names(line: CommandLine) -> list[str]:
    try:
        names = shlex.split(line.consume_remainder())
    except ValueError as error:
        raise UserError(f"Cannot parse the names ({error}). Put each in quotes.") from None
    for name in names:
        if name.startswith("--"):
            raise line.create_usage_error(f"Unknown option {name}.")
    return names


def _read_path(line: CommandLine) -> str:
    return line.consume_remainder().strip("\"'")


def _define_flag(name: str) -> Argument:
    """Return an option with no value. Its dashes may be typed in any of the usual ways."""
    name_regex = name.replace("-", "[-_]?")
    pattern = re.compile(rf"(?<!\S)(?:--|[\u2013\u2014]){name_regex}(?:\s+|$)", re.IGNORECASE)

    def read_flag(line: CommandLine) -> bool:
        line.remainder, match_count = pattern.subn("", line.remainder)
        return match_count > 0

    return Argument(f"[--{name}]", read_flag, (f"--{name}",))


DURATION = Argument("DURATION", _read_duration)
EXTENSION = Argument("DURATION", _read_extension_seconds)
OPTIONS = Argument("[options]", _read_options, tuple(f"--{name}" for name in OPTION_METAVARS))
TEXT = Argument("TEXT", _read_required_text)
TASK = Argument("[task]", _read_optional_text)
FOCUS = Argument("[focus]", _read_focus)
ITEM_NUMBER = Argument("N", _read_item_number)
STEP_COUNT = Argument("[N]", _read_step_count)
TURN = Argument("N", _read_required_turn, ("best",))
FIRST_TURN = Argument("[A]", _read_optional_turn, ("best",))
SECOND_TURN = Argument("[B]", _read_optional_turn)
NAMES = Argument("[NAME…]", _read_names)
DRY_RUN = _define_flag("dry-run")
INCLUDE_UNCERTAIN = _define_flag("include-uncertain")
RUNS_AGO = Argument("[--runs-ago N]", _read_runs_ago, ("--runs-ago",))
PATH = Argument("[PATH]", _read_path)
