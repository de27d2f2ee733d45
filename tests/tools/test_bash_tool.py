"""The persistent shell behind the `bash` tool."""

import sys
from pathlib import Path

from tests.support.processes import find_processes
from tests.support.tool_calls import run_tool_calls
from tests.support.waiting import wait_until
from wad_magic.testing import bash, python


def test_shell_keeps_its_state_and_restarts_after_exit_or_timeout(wad, server, working_directory):
    _, state, exited, restarted, timed_out, encoded, malformed = run_tool_calls(
        wad,
        server,
        bash("mkdir sub; cd sub; export A=1"),
        bash("echo $A $PWD; command -v python; echo ${ANTHROPIC_API_KEY:-no key} >&2"),
        bash("echo before; exit 3"),
        bash("pwd"),
        bash("echo so far; sleep 600", timeout_s=0.5),
        bash("cat; echo 'it''s' \"é\"; printf '\\xff'"),
        bash("if"),
    )
    assert state == f"1 {working_directory}/sub\n{Path(sys.executable).parent}/python\nno key"
    assert exited.startswith("before")
    assert "exit code 3" in exited
    assert restarted == str(working_directory)
    assert timed_out.startswith("so far")
    assert "Timed out" in timed_out
    assert encoded == "its é\n\ufffd"
    assert "syntax error" in malformed


def test_background_processes_do_not_block_the_call_and_end_with_the_run(wad, server):
    ignore_sigterm = "(trap '' TERM; exec sleep 600.12) &"
    assert run_tool_calls(wad, server, bash(f"sleep 600.12 & {ignore_sigterm} echo hi")) == ["hi"]
    wait_until(lambda: not find_processes("sleep 600.12"), timeout=5)


def test_long_output_keeps_its_head_and_tail(wad, server):
    command = "echo head; head -c 5000000 /dev/zero | tr '\\0' x; echo tail"
    [result] = run_tool_calls(wad, server, bash(command))
    assert result.startswith("head")
    assert result.endswith("tail")
    assert len(result) < 21_000


def test_shell_survives_strict_mode_prompts_and_deleted_temporary_files(
    wad, server, tmp_path, monkeypatch
):
    (tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    monkeypatch.setattr("tempfile.tempdir", None)
    _, _, editor_result, _, variable_result, password_result = run_tool_calls(
        wad,
        server,
        bash("set -euo pipefail; A=1"),
        bash("grep x /dev/null; echo $B"),
        bash("git init -q; git -c user.name=a -c user.email=a@b.test commit --allow-empty"),
        bash("rm -rf $TMPDIR/*"),
        bash("echo $A"),
        python("!echo url=http://127.0.0.1:1 | git credential fill"),
    )
    assert "Nobody is there" in editor_result
    assert variable_result == "1"
    assert "prompts disabled" in password_result
