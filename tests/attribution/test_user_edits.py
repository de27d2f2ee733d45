"""Undo and rollback keep the edits that the user makes between the agent's tool calls."""

import re

from tests.support.reports import read_changes_section
from tests.support.undo import (
    EXPENSIVE_REPLY,
    REQUIRES_WRITE_RECORDING,
    find_checkpoint_number,
    read_files,
    reply_after,
    run_shell,
)
from wad_magic.testing import bash, call, python, say


def test_the_write_tool_refuses_a_file_that_changed_since_it_was_read(
    wad, server, working_directory
):
    file = working_directory / "train.py"
    file.write_text("a = 1\n")
    write_call = call("write", file_path="train.py", content="agent\n")
    server.script += [
        call("read", file_path="./train.py"),
        reply_after(lambda: file.write_text("a = 1\nmine = 2\n"), write_call),
        call("edit", file_path="train.py", old_string="a = 1", new_string="a = 3"),
        write_call,
        call("read", file_path="train.py"),
        write_call,
        write_call,
    ]
    wad.run_to_completion("say task")
    refusals = ["has changed since" in request.results[0] for request in list(server.requests)[1:]]
    assert refusals == [False, True, False, True, False, False, False]

    wad(f"undo {find_checkpoint_number(wad('turns'), 'train.py')}")
    assert file.read_text() == "a = 1\nmine = 2\n"


def test_undo_restores_a_user_edit_that_git_checkout_discarded(wad, server, working_directory):
    file = working_directory / "train.py"
    run_shell(
        "git init -q; echo 1 > train.py; git add .; git -c user.name=a -c user.email=a commit -m x",
        working_directory,
    )
    server.script += [
        bash("cat train.py"),
        reply_after(lambda: file.write_text("mine\n"), bash("git checkout .")),
    ]
    wad.run_to_completion("say task")
    assert "-mine\n+1" in wad("diff")
    assert "changed by you)\n@@ -1 +1 @@\n-1\n+mine" in wad("diff 2")

    output = wad("undo 0")
    assert file.read_text() == "mine\n"
    assert "as they were" not in output

    suggested_command = re.search(r"%wad (undo \S+ train\.py)$", output, re.MULTILINE)[1]
    wad(suggested_command)
    assert file.read_text() == "1\n"


def test_files_that_only_the_user_changed_are_kept_and_attributed_to_the_user(
    wad, server, working_directory
):
    (working_directory / "paper.md").write_text("draft")
    (working_directory / "old.txt").touch()
    user_command = "echo final > paper.md; mkdir new; echo {} > new/analysis.ipynb; rm old.txt"
    server.script += [
        python("score = 2") + bash("echo good > model.py; echo 1 > WAD_NOTES.md"),
        say("Good."),
        reply_after(lambda: run_shell(user_command, working_directory), python("score = 1")),
        bash("echo bad > model.py; echo x > new/scratch; echo 2 > WAD_NOTES.md"),
        say("Bad."),
    ]
    status = wad.run_to_completion("1s --maximize score task")
    expected = read_files(working_directory) | {"model.py": (b"good\n", 0o100644)}
    del expected["new/scratch"]

    output = wad("undo best")
    assert read_files(working_directory) == expected
    assert "did not change them: new/analysis.ipynb, old.txt, paper.md" in output
    assert "paper.md" not in wad("diff")
    assert "paper.md" not in wad("diff 2")
    assert "model.py" in wad("diff 2")
    assert "[new/analysis.ipynb, old.txt, paper.md]" in wad("turns").splitlines()[3]
    assert "paper.md (changed by you)" in wad("diff best 2")

    section = read_changes_section(status.report)
    assert re.search(r"Files added</th><td[^>]*>WAD_NOTES.md, model.py, new/scratch<", section)
    assert re.search(
        r"by you or others</th><td[^>]*>new/analysis.ipynb, old.txt, paper.md<", section
    )


@REQUIRES_WRITE_RECORDING
def test_a_user_deletion_is_not_matched_to_an_earlier_deletion_by_the_agent(
    wad, server, working_directory
):
    file = working_directory / "x"
    file.write_text("old")
    server.script += [
        bash("rm x"),
        reply_after(file.touch, bash("true")),
        reply_after(file.unlink, bash(":")),
    ]
    wad.run_to_completion("say task")

    wad("undo 0")
    assert not file.exists()


def test_a_rollback_keeps_a_file_that_the_user_restored_by_name(wad, server, working_directory):
    wad.shell.run_cell("score = 1")
    server.script += [bash("printf plot > figure") + python("score = 0"), EXPENSIVE_REPLY]
    wad.run_to_completion("1h --budget 0.02 --keep-best --maximize score task")
    wad("undo 1 figure")

    server.script += [python("score = -1"), say("Worse.")]
    wad.run_to_completion("1m --budget 5")
    assert (working_directory / "figure").read_text() == "plot"
