"""Formatting of times, amounts, counts and lists for display."""

import math
from collections.abc import Mapping
from datetime import datetime


def format_duration(seconds: float) -> str:
    """Return `seconds` as H:MM:SS, rounded up. A negative duration is shown as zero."""
    total_minutes, whole_seconds = divmod(max(0, math.ceil(seconds)), 60)
    hours, minutes = divmod(total_minutes, 60)
    return f"{hours}:{minutes:02}:{whole_seconds:02}"


def format_local_time(timestamp: float) -> str:
    """Return the Unix time `timestamp` in the local time zone, such as "Mon 07:30:00 CET"."""
    return datetime.fromtimestamp(timestamp).astimezone().strftime("%a %H:%M:%S %Z")


def format_dollars(amount: float) -> str:
    """Return `amount` with two decimals, or with four if it is less than a cent."""
    return f"${amount:.4f}" if 0 < amount < 0.01 else f"${amount:,.2f}"


def format_count(count: int, noun: str) -> str:
    """Return `count` followed by `noun`, which gets an "s" unless `count` is 1."""
    suffix = "" if count == 1 else "s"
    return f"{count:,} {noun}{suffix}"


def format_list(names: list[str], max_count: int = 8) -> str:
    """Return the first `max_count` of `names` on one line, followed by the count of the rest."""
    text = ", ".join(names[:max_count]).replace("\n", "\\n")
    if len(names) > max_count:
        text += f" and {len(names) - max_count:,} more"
    return text


def format_variable_changes(changes: Mapping[str, str], has_more: bool = False) -> list[str]:
    """Return an entry such as "df: 10 → 9 columns" for each variable in `changes`."""
    entries = [f"{name}: {change}" for name, change in changes.items()]
    if has_more:
        entries.append("…")
    return entries


def format_bytes(size: int) -> str:
    """Return `size` in decimal units, such as "1.5 MB"."""
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("KB", 1e3)):
        if size >= scale:
            return f"{size / scale:,.1f} {unit}"
    return format_count(size, "byte")
