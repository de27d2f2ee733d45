"""Parsing of `%wad` lines: equivalent spellings, free text, and errors that change nothing."""

import contextlib
import time
from datetime import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st
from IPython.core.error import UsageError

import wad_magic
from wad_magic.errors import UserError
from wad_magic.ui.commands.parser import parse_command

NOON = datetime(2027, 1, 4, 12).timestamp()
TOKENS = ("4", "until", "6am", ":", ",", "-", '"', "rule", "del", "log", "--budget", "²", "h", " ")
ERROR_PATTERNS_BY_LINE = {
    "0": "above zero",
    "-1": "not a duration",
    "nan": "not a duration",
    "1e9": "not a duration",
    "1:30": "length or a time of day",
    "8d --budget 5": "7 days",
    "90 task": "45 hours",
    "2 huors task": "Did you mean 2 hours",
    "4 Second pass over the features": "duration or to the task",
    "2 day ahead forecast": "duration or to the task",
    "2h 10 minute bars": "duration or to the task",
    "1 and a half hours": "1.5h",
    "2h budget=5 task": "write --budget",
    "--budget 5 2h task": "duration comes first",
    "4 --check python check.py task": "in quotes",
    "4 --maximize a + b task": "in quotes",
    "undo": "missing",
    "until 6": "6am or 6pm",
    "until 25:00": "no time of day",
    "until 6am UTC": "time zone",
    "stauts": "%wad status",
    "stop": "%wad off",
    "Improve the model": "follows a duration",
    "off now": "no further text",
    "4 task --budget 5": "comes after the task",
    "4 --budgte 5 task": "Did you mean --budget",
    "4 --budget": "needs a value",
    "4 --budget 0 task": "above zero",
    "4 --budget nan task": "above zero",
    "4 --budget 5 --model mystery task": "No price",
    "4 --effort huge task": "low, medium",
    "4 --model claude-haiku-4-5 --effort low task": "does not take",
    '4 --check "pytest task': "quote closed",
    "4 --check pytest -q task": "Quote a value",
    '4 --maximize "f(" task': "Python expression",
    "4 --maximize a --minimize b task": "not both",
    "4 --notify topic task": "whole URL",
    "rule del 9": "no rule 9",
    "rule Be brief": "rule add Be brief",
    "rule add": "missing",
    "say": "missing",
    "resume": "no run",
    "extend 1h": "no run",
    "extend till 6am": "takes a length",
    "compact": "no conversation",
    "undo 1": "no run",
    "report": "no run",
    "log x": "whole number",
}


def parse_arguments(line, body=None, now=NOON):
    """Return the arguments of the command `line`, with a duration reduced to its seconds."""
    first, *remaining = parse_command(line, body, now).arguments
    if isinstance(first, tuple):
        first = first[0]
    return (first, *remaining)


@pytest.mark.parametrize(
    ("minutes", "spellings"),
    [
        (90, ["3", "90m", "90 min", "1h30m", "1H 30M", "1h30", "1.5h", "1,5 hours", "5400s"]),
        (
            90,
            [
                "1 hour and 30 minutes",
                "1 hr, 30 mins",
                "until 13:30",
                "UNTIL 1:30 P.M.",
                "till 13h30",
            ],
        ),
        (15, ["0.5", ".5", "0,5"]),
        (18 * 60, ["until 6am", "until 6 AM", "until 06:00", "until\xa06.00am"]),
        (12 * 60, ["until midnight", "until 12am", "until 0:00"]),
        (24 * 60, ["until noon", "1d", "1 day"]),
    ],
)
def test_equivalent_spellings_give_the_same_duration(minutes, spellings):
    for spelling in spellings:
        arguments = parse_arguments(f" {spelling}  5 more runs ")
        assert arguments == (minutes * 60, {}, "5 more runs"), spelling


def test_unit_may_directly_precede_the_task():
    for line in ("30 min tune", "30 minute tune", "30 Minutes tune", "30 Min -- tune", "1 tune"):
        assert parse_arguments(line) == (1800, {}, "tune"), line


def test_until_accounts_for_a_daylight_saving_transition(monkeypatch):
    try:
        with monkeypatch.context() as patch:
            patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
            time.tzset()
            before_transition = datetime(2027, 3, 27, 23).timestamp()
            seconds, *_ = parse_arguments("until 6am", now=before_transition)
    finally:
        time.tzset()
    assert seconds == 6 * 3600


def test_options_are_parsed_only_before_the_task():
    line = """4 --Budget=$5 --check "pytest -k \\"a b\\"" \u2014maximise 'f(x["y"])' go"""
    expected_options = {"budget": "$5", "check": 'pytest -k "a b"', "maximize": 'f(x["y"])'}
    assert parse_arguments(line) == (7200, expected_options, "go")
    assert parse_arguments("4 -- --budget is a word") == (7200, {}, "--budget is a word")
    arguments = parse_arguments("4 run ls --all", body="then --budget\r\n5\r\n")
    assert arguments == (7200, {}, "run ls --all\nthen --budget\n5")


@given(st.text().map(str.strip).filter(bool))
def test_any_free_text_is_preserved(text):
    assert parse_arguments(f"rule add {text}") == (text,)
    assert parse_arguments(f"4 -- {text}") == (7200, {}, text)


@given(st.lists(st.sampled_from(TOKENS)))
def test_any_line_parses_or_raises_user_error(tokens):
    with contextlib.suppress(UserError):
        invocation = parse_command("".join(tokens), None, NOON)
        assert len(invocation.arguments) == len(invocation.command.arguments)


def test_invalid_command_reports_its_reason_and_has_no_effect(wad, server):
    wad("rule add Kept")
    for line, error_pattern in ERROR_PATTERNS_BY_LINE.items():
        with pytest.raises(UsageError, match=error_pattern):
            wad(line)
    assert wad_magic.status() == wad_magic.Status(rules=("Kept",))
    assert not server.requests
