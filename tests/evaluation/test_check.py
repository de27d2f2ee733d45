"""The `--check` command that runs after a turn."""

from tests.support.tool_calls import build_turns
from wad_magic.testing import bash, call, python


def test_failed_check_is_included_in_the_next_continuation(wad, server, working_directory):
    server.script += build_turns(bash("cd /"), bash(f"touch {working_directory}/ok"))
    status = wad.run_to_completion('5s --check "echo ran >> checks; ls ok" task')
    assert server.requests[2].text.startswith("Ok, keep working.\n\nThe check `echo ran")
    assert "No such file" in server.requests[2].text
    assert server.requests[4].text == "Ok, keep working."
    assert status.check_passed
    assert (working_directory / "checks").read_text() == "ran\nran\n"


def test_check_is_skipped_after_a_turn_that_only_reads_the_status(wad, server, tmp_path):
    server.script += build_turns(call("work_mode_status"))
    wad.run_to_completion(f'1s --check "touch {tmp_path}/checked" task')
    assert not (tmp_path / "checked").exists()


def test_baseline_that_fails_the_check_is_not_the_best_turn(wad, server):
    wad.shell.user_ns["score"] = 9
    server.script += build_turns(python("score = 1") + bash("touch ok"))
    status = wad.run_to_completion("1s --maximize score --check 'ls ok' task")
    assert status.best_turn == 1
