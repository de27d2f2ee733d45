"""The definitions, validation, error handling and default timeout that apply to every tool."""

import json

import pytest

from tests.support.tool_calls import run_tool_calls
from wad_magic.redaction import REDACTION_MARKER
from wad_magic.testing import bash, call, python
from wad_magic.tools.builtin.jobs import JobsTool
from wad_magic.tools.builtin.work_mode_status import WorkModeStatus
from wad_magic.tools.registry import TOOL_CLASSES


def test_definition_is_generated_from_the_argument_struct():
    assert JobsTool.build_definition(90.0)["input_schema"] == {
        "type": "object",
        "properties": {
            "action": {"type": "string", "enum": ["list", "tail", "wait", "kill"]},
            "id": {"type": "integer"},
            "timeout_s": {
                "type": "number",
                "description": "Seconds; 90 by default, and no limit for a job.",
            },
        },
        "required": ["action"],
    }


@pytest.mark.parametrize("name", TOOL_CLASSES)
def test_definition_is_flat(name):
    schema = TOOL_CLASSES[name].build_definition(90.0)["input_schema"]
    assert list(schema) == ["type", "properties", "required"]
    for argument_schema in schema["properties"].values():
        assert "type" in argument_schema
    for keyword in ("$ref", "anyOf", "title", "default"):
        assert f'"{keyword}"' not in json.dumps(schema)


def test_malformed_call_returns_an_error_that_names_the_cause(wad, server):
    unknown_tool, missing_argument, wrong_type, unknown_argument = run_tool_calls(
        wad, server, call("nope"), call("python"), call("bash", command=3), python("1", timeout=2)
    )
    assert "no tool 'nope'" in unknown_tool
    assert "python: Object missing required field `code`" in missing_argument
    assert "bash: Expected `str`, got `int` - at `$.command`" in wrong_type
    assert "unknown field `timeout`" in unknown_argument
    assert "timeout_s" in unknown_argument


def test_null_arguments_numeric_turns_and_uppercase_actions_are_accepted(wad, server):
    null_arguments, uppercase_action, numeric_turn = run_tool_calls(
        wad,
        server,
        python("1 + 1", timeout_s=None, unknown=None),
        call("jobs", action="LIST"),
        call("restore", turn=99),
    )
    assert null_arguments == "2"
    assert uppercase_action == "No job is running."
    assert "no turn 99" in numeric_turn


def test_redaction_marker_may_be_kept_but_not_added(wad, server, working_directory):
    path = working_directory / "a.txt"
    path.write_text(f"a {REDACTION_MARKER}")
    write_result, _ = run_tool_calls(
        wad,
        server,
        call("write", file_path="b.txt", content=REDACTION_MARKER),
        call(
            "edit",
            file_path="a.txt",
            old_string=f"a {REDACTION_MARKER}",
            new_string=f"b {REDACTION_MARKER}",
        ),
    )
    assert "stands for a secret" in write_result
    assert not (working_directory / "b.txt").exists()
    assert path.read_text() == f"b {REDACTION_MARKER}"


def test_bad_input_is_not_an_internal_error(wad, server, working_directory):
    (working_directory / "a.txt").write_text("a\r\n")
    (working_directory / "binary").write_bytes(b"\0")
    (working_directory / "bad.ipynb").write_text('{"cells": ["text"]}')
    (working_directory / "loop").symlink_to("loop")
    calls = [call("read", file_path=name) for name in ("binary", "bad.ipynb")]
    for path in ("", "a\0b", "a" * 5000, "a.txt/b", "loop", "\ud800"):
        calls += [
            call("read", file_path=path),
            call("write", file_path=path, content=""),
            call("edit", file_path=path, old_string="", new_string="b"),
            call("glob", pattern=path, path=path),
            call("grep", pattern=path, path=path),
            call("restore", turn=0, names=[path, 1]),
        ]
    for timeout in (0, 1e-9, 1e300, 10**400):
        calls += [python("1", timeout_s=timeout), bash("true", timeout_s=timeout)]
    calls += [
        python("\0"),
        bash("echo a\0b"),
        python("1", background=True, returns=["not a name"]),
        call("read", file_path="a.txt", view_range=[1]),
        call("grep", pattern="a{99999999999}"),
        call("jobs", action="stop"),
        call("jobs", action="tail", id=10**30),
        call("restore", turn="9" * 5000),
        call("propose", cells=[]),
    ]
    run_tool_calls(wad, server, sum(calls[1:], calls[0]))
    assert len(server.requests[1].results) == len(calls)
    assert wad.take_internal_errors() == ""


def test_job_limit_is_not_an_internal_error(wad, server):
    wad.settings.save_variables = False
    [result] = run_tool_calls(wad, server, python("1", background=True))
    assert "bash job" in result
    assert wad.take_internal_errors() == ""


def test_bug_in_a_tool_is_reported_and_the_run_continues(wad, server, monkeypatch):
    async def raise_error(*_):
        raise ValueError("A simulated bug")

    monkeypatch.setattr(WorkModeStatus, "run_call", raise_error)
    failure, next_result = run_tool_calls(wad, server, call("work_mode_status"), python("1 + 1"))
    assert "internal error in wad_magic" in failure
    assert "ValueError: A simulated bug" in failure
    assert next_result == "2"
    assert "in raise_error" in wad.take_internal_errors()


def test_default_timeout_applies_to_a_tool_without_a_timeout_argument(
    wad, server, working_directory
):
    wad.settings.tool_timeout_seconds = 0.3
    (working_directory / "a.txt").write_text("a" * 50)
    [result] = run_tool_calls(wad, server, call("grep", pattern="(a*)*\\1b"))
    assert b"0.3 by default" in server.requests[0].raw
    assert result.strip() == "[Timed out after 0.3 s.]"
