"""Parsing the duration or end time at the start of a command."""

import difflib
import re
from datetime import datetime, timedelta

from wad_magic.errors import UserError

SECONDS_PER_HOUR = 3600
_SECONDS_PER_DAY = 24 * SECONDS_PER_HOUR
MAX_RUN_SECONDS = 7 * _SECONDS_PER_DAY
DURATION_EXAMPLES = "4 (half-hours), 45s, 90m, 2h, 1h30m, until 17:30 or until 6am"
_SYNTAX_HINT = f"Write {DURATION_EXAMPLES}."
_MIN_UNIT_SIMILARITY = 0.8
_SECONDS_BY_UNIT = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), SECONDS_PER_HOUR),
    **dict.fromkeys(("d", "day", "days"), _SECONDS_PER_DAY),
    **dict.fromkeys(("w", "week", "weeks"), 7 * _SECONDS_PER_DAY),
}
_NUMBER_REGEX = r"(?P<number>\d+(?:\.\d*|,\d\d?(?!\d))?|\.\d+)"
_UNIT_REGEX = f"(?P<unit>{'|'.join(sorted(_SECONDS_BY_UNIT, key=len, reverse=True))})"
# A term is a number with its unit. "1 hour and 30 minutes" has two.
_TERM_PATTERN = re.compile(
    rf"(?:,?\s*(?:and\s+)?){_NUMBER_REGEX}\s*{_UNIT_REGEX}(?=[\s\d,]|$)", re.IGNORECASE
)
_BARE_NUMBER_PATTERN = re.compile(rf"{_NUMBER_REGEX}(?=\s|$)")
_MINUTES_AFTER_HOURS_PATTERN = re.compile(r"[0-5]\d(?=\s|$)")
_FOLLOWING_WORD_PATTERN = re.compile(r"\s+(?!and\s+\d)[^\W\d]")
_HALF_PATTERN = re.compile(r"\s+(and\s+a\s+)?half\b(?!-)", re.IGNORECASE)
_END_TIME_PATTERN = re.compile(
    r"(?:until|till?)\s+(?:(?P<name>noon|midnight)|"
    r"(?P<hour>\d{1,2})(?:[:.h](?P<minute>\d\d)(?::(?P<second>\d\d))?)?"
    r"(?:\s*(?P<meridiem>[ap])\.?m\.?)?)(?=\s|$)",
    re.IGNORECASE,
)
_ZONE_OR_DAY_PATTERN = re.compile(
    r"\s+((?i:utc|gmt|tomorrow|today|tonight)|[ECMP][SD]?T|[CEW]ES?T|[BIJ]ST)\b"
)
_DURATION_PREFIX_PATTERN = re.compile(r"[-+]?\.?\d|(until|till?|nan|inf)\b", re.IGNORECASE)


def looks_like_duration(text: str) -> bool:
    """Return whether `text` starts with what is meant as a duration, valid or not."""
    return bool(_DURATION_PREFIX_PATTERN.match(text))


def parse_duration(text: str, now: float) -> tuple[float, str]:
    """Return the seconds from `now` that the start of `text` denotes, and the remaining text."""
    if text.lower().startswith(("until", "til")):
        return _parse_end_time(text, now)
    seconds, end_index = _parse_terms(text) or _parse_half_hours(text)
    if seconds <= 0:
        raise UserError(f"A duration must be above zero. {_SYNTAX_HINT}")
    if seconds > MAX_RUN_SECONDS:
        raise UserError(f"A run lasts at most 7 days, and {text[:end_index]} is longer.")
    return seconds, text[end_index:].lstrip()


def _parse_decimal(text: str) -> float:
    return float(text.replace(",", "."))


def _parse_terms(text: str) -> tuple[float, int] | None:
    """Return the total seconds and the end index of the leading terms, whose units must decrease.

    Returns None if there is no term, or if the last one does not end at a word boundary.
    """
    seconds = 0.0
    end_index = 0
    last_unit_seconds = MAX_RUN_SECONDS + 1
    while term := _TERM_PATTERN.match(text, end_index):
        unit_seconds = _SECONDS_BY_UNIT[term["unit"].lower()]
        if unit_seconds >= last_unit_seconds:
            break
        _reject_ambiguous_unit(term)
        seconds += _parse_decimal(term["number"]) * unit_seconds
        end_index = term.end()
        last_unit_seconds = unit_seconds
    minutes = _MINUTES_AFTER_HOURS_PATTERN.match(text, end_index)
    if minutes and last_unit_seconds == SECONDS_PER_HOUR:
        seconds += int(minutes[0]) * 60
        end_index = minutes.end()
    next_character = text[end_index : end_index + 1]
    if end_index == 0 or next_character.strip():
        return None
    return seconds, end_index


def _reject_ambiguous_unit(term: re.Match[str]) -> None:
    """Raise `UserError` if the unit of `term` may be the first word of the task.

    Examples are `4 Second pass`, `2 day ahead forecast` and `2h 10 minute bars`.
    """
    is_attached = term.end("number") == term.start("unit")
    if is_attached or not _FOLLOWING_WORD_PATTERN.match(term.string, term.end()):
        return
    unit = term["unit"]
    is_capitalized = unit in ("Second", "Min", "Minute", "Day", "Week")
    # A leading "30 minute" is idiomatic, so that singular counts only in a later term.
    is_singular = unit.lower() in ("second", "day", "week") or (
        unit == "minute" and term.start() > 0
    )
    if is_capitalized or (is_singular and term["number"] != "1"):
        raise UserError(
            f"{unit!r} could belong to the duration or to the task. Put -- before the task."
        )


def _parse_half_hours(text: str) -> tuple[float, int]:
    """Return the seconds and the end index of a leading bare number, which counts half-hours."""
    words = text.split(maxsplit=2)
    first_word = words[0] if words else ""
    second_word = words[1] if len(words) > 1 else ""
    number = _BARE_NUMBER_PATTERN.match(text)
    if not number:
        if re.fullmatch(r"\d+:\d\d", first_word):
            raise UserError(f"{first_word} could be a length or a time of day. {_SYNTAX_HINT}")
        raise UserError(f"{first_word!r} is not a duration. {_SYNTAX_HINT}")
    if _HALF_PATTERN.match(text, number.end()):
        raise UserError(f"Write a half as a decimal, such as 1.5h. {_SYNTAX_HINT}")
    similar_units = difflib.get_close_matches(
        second_word.lower(), ("hours", "minutes"), 1, _MIN_UNIT_SIMILARITY
    )
    if similar_units:
        raise UserError(
            f"Did you mean {first_word} {similar_units[0]}? "
            f"If {second_word!r} starts the task, put -- first."
        )
    return _parse_decimal(number["number"]) * SECONDS_PER_HOUR / 2, number.end()


def _parse_end_time(text: str, now: float) -> tuple[float, str]:
    """Return the seconds until the next occurrence of a time of day, and the remaining text."""
    match = _END_TIME_PATTERN.match(text)
    if not match:
        raise UserError("until must be followed by a time of day, such as 17:30 or 6am.")
    hour, minute, second = _parse_time_of_day(match)
    if qualifier := _ZONE_OR_DAY_PATTERN.match(text, match.end()):
        raise UserError(
            "until means the next such time in the kernel's time zone, so leave out "
            f"{qualifier[1]!r}. If that word starts the task, put -- first."
        )
    # A naive local time accounts for a daylight saving transition before the end.
    end_time = datetime.fromtimestamp(now).replace(
        hour=hour, minute=minute, second=second, microsecond=0
    )
    if end_time.timestamp() <= now:
        end_time += timedelta(days=1)
    return end_time.timestamp() - now, text[match.end() :].lstrip()


def _parse_time_of_day(match: re.Match[str]) -> tuple[int, int, int]:
    """Return the hour, minute and second of a match of `_END_TIME_PATTERN`, on a 24-hour clock."""
    if match["name"]:
        hour = 12 if match["name"].lower() == "noon" else 0
        return hour, 0, 0
    hour = int(match["hour"])
    minute = int(match["minute"] or 0)
    second = int(match["second"] or 0)
    meridiem = match["meridiem"]
    fits_12_hour_clock = 1 <= hour <= 12
    if hour > 23 or minute > 59 or second > 59 or (meridiem and not fits_12_hour_clock):
        raise UserError(f"{match[0]!r} names no time of day. Write 17:30 or 6am.")
    if meridiem:
        hour %= 12
        if meridiem.lower() == "p":
            hour += 12
    elif fits_12_hour_clock and not match["minute"]:
        raise UserError(f"{match[0]!r} could be {hour}am or {hour}pm. Add am or pm.")
    return hour, minute, second
