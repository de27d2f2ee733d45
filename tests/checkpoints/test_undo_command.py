"""Selecting a checkpoint and paths with `%wad undo`, `%wad diff` and `%wad turns`."""

import random

import pytest
from IPython.core.error import UsageError

import wad_magic
from tests.support.undo import (
    EXPENSIVE_REPLY,
    find_checkpoint_number,
    parse_redo_command,
    read_files,
    run_shell,
)
from tests.support.waiting import wait_until
from wad_magic.testing import bash, say

pytestmark = pytest.mark.slow


def read_contents(directory):
    return {path: content for path, (content, _) in read_files(directory).items()}


def test_turns_and_diff_show_the_changes_of_each_turn(wad, run_turns, working_directory, server):
    run_turns("echo one > a.txt", "echo two > a.txt")
    assert wad("turns").splitlines()[2].endswith("Done.  [1 call, files changed]")
    assert "-one\n+two" in wad("diff 2")
    assert "one" not in wad("diff")
    assert wad("diff 3") == "No file changed.\n"

    wad("undo 1")
    assert (working_directory / "a.txt").read_text() == "one\n"
    assert list(working_directory.glob("wad-report-*"))
    wad.run_to_completion("say Go on")
    assert "back as they were after turn 1" in server.requests[-1].text
    with pytest.raises(UsageError, match="no turn 99"):
        wad("undo 99")


def test_undo_restores_only_the_named_paths_and_a_dry_run_changes_nothing(
    wad, run_turns, working_directory
):
    run_shell("mkdir src; echo 0 | tee src/a src/b 'my file' > other", working_directory)
    run_turns("echo 1 | tee src/* src/new 'my file' > other", "echo 2 > other")
    files_before = read_files(working_directory)
    turn_table_before = wad("turns")

    output = wad("undo 0 --Dry-Run")
    assert "Would restore: my file, other, src/a, src/b\nWould remove: src/new" in output
    for arguments, expected_error in [
        ("0 scr/a", "Did you mean src/a"),
        ("0 ../elsewhere", "not in the working directory"),
        ("0 'my file", "in quotes"),
        ("0 --force", "Unknown option"),
    ]:
        with pytest.raises(UsageError, match=expected_error):
            wad(f"undo {arguments}")
    assert read_files(working_directory) == files_before
    assert wad("turns") == turn_table_before

    wad(f'undo 0 ./src/ "{working_directory}/my file"')
    expected = {"src/a": b"0\n", "src/b": b"0\n", "my file": b"0\n", "other": b"2\n"}
    assert read_contents(working_directory) == expected
    assert "-0\n+2" in wad("diff 0 2")
    assert "-2\n+1" in wad("diff 2 1")


def test_undo_requires_a_pause_and_does_not_revert_the_notebook(kernel, server, working_directory):
    notebook = working_directory / "book.ipynb"
    notebook.write_text("old")
    server.script.append(bash("touch made; sleep 600"))
    kernel.run_checked("%wad 1 task")
    wait_until((working_directory / "made").exists)
    notebook.write_text("new")
    assert "%wad pause" in kernel.run_cell("%wad undo 0").error

    kernel.run_checked("%wad pause\n%wad undo 0")
    assert list(read_files(working_directory)) == ["book.ipynb"]
    assert notebook.read_text() == "new"

    kernel.run_checked("%wad undo 1\n%wad resume")
    assert (working_directory / "made").exists()
    wait_until(lambda: len(server.requests) > 1)
    assert "ran undo" in server.requests[1].text


def test_user_edits_during_a_pause_and_after_a_run_get_checkpoints(wad, server, working_directory):
    file = working_directory / "f"
    server.script += [bash("echo first > f"), EXPENSIVE_REPLY + bash("true")]
    wad.run_to_completion("1m --budget 0.02 task")
    for user_text, command in [
        ("during the pause", "resume --budget 5"),
        ("after the run", "say Again"),
    ]:
        file.write_text(user_text)
        server.script.append(bash("echo agent > f"))
        wad.run_to_completion(command)
        output = wad(f"undo {find_checkpoint_number(wad('turns'), 'outside the agent')}")
        assert file.read_text() == user_text
        wad(parse_redo_command(output))
        assert file.read_text() == "agent\n"


@pytest.mark.parametrize("seed", range(3))
def test_every_checkpoint_is_reachable_from_every_other(wad, server, working_directory, seed):
    generator = random.Random(seed)
    expected_states = []

    def generate_command():
        path = "/".join(generator.choices("ab", k=generator.randint(1, 3)))
        commands = [f"echo {generator.random()} > {path}", f"ln -s nowhere {path}", "true"]
        return f"rm -rf {path}; mkdir -p $(dirname {path}); {generator.choice(commands)}"

    def start_turn(_request):
        expected_states.append(read_files(working_directory))
        return bash("; ".join(generate_command() for _ in range(3)))

    server.script += [start_turn, say("Done.")] * 10
    wad.run_to_completion("1s task")
    for number in generator.choices(range(10), k=15):
        wad(f"undo {number}")
        assert read_files(working_directory) == expected_states[number]


def test_undo_restores_deleted_notes_and_a_deleted_report(
    wad, run_turns, server, working_directory
):
    run_turns("echo tried > WAD_NOTES.md")
    with pytest.raises(UsageError, match="never rewound"):
        wad("undo 0 WAD_NOTES.md")
    wad("report mine")
    (working_directory / "mine.ipynb").write_text("annotated")
    server.script.append(bash("rm *"))
    wad.run_to_completion("say Tidy up")

    wad("undo 0")
    expected = {"WAD_NOTES.md": b"tried\n", "mine.ipynb": b"annotated"}
    assert read_contents(working_directory) == expected


def test_the_best_checkpoint_includes_the_file_that_its_check_wrote(wad, server, working_directory):
    model = working_directory / "model"
    model.write_text("mine")
    (working_directory / "code").write_text("0.95")
    for score in ("0.6", "0.9", "0.7"):
        server.script += [bash(f"printf {score} > code"), say("Done.")]
    score_option = """--maximize "float(open('model').read()) % 0.95" """
    wad.run_to_completion(f"""1s --check "cp code model" {score_option} task""")

    wad("undo best")
    assert model.read_text() == "0.9"
    wad("undo 0")
    assert model.read_text() == "mine"


def test_undo_updates_the_check_result(wad, server):
    server.script += [bash("touch fine"), say("Done."), bash("touch broken"), say("Done.")]
    server.script += [bash("touch other"), EXPENSIVE_REPLY]
    wad.run_to_completion("1h --budget 0.04 --check '! ls broken' task")
    for arguments, expected in [("1", True), ("2", False), ("1 other broken", None), ("1", True)]:
        wad(f"undo {arguments}")
        assert wad_magic.status().check_passed is expected

    server.requests.clear()
    wad.run_to_completion("1s --budget 1")
    assert "ran undo" in server.requests[0].text
    assert "failed" not in server.requests[0].text


def test_runs_ago_selects_the_checkpoints_of_an_earlier_run(wad, server, working_directory):
    file = working_directory / "f"
    file.write_text("0")
    server.script += [bash("printf 7 > f"), say("Seven."), bash("printf 3 > f"), say("Three.")]
    wad.run_to_completion("""1s --maximize "int(open('f').read())" The night""")
    server.script.append(bash("printf 5 > f"))
    wad.run_to_completion("1s The morning")

    with pytest.raises(UsageError, match="add --runs-ago 1"):
        wad("undo best")
    with pytest.raises(UsageError, match="only 2 runs"):
        wad("turns --runs-ago 2")
    assert "judges it (f), best" in wad("turns --runs-ago 1")
    assert "+3" in wad("diff --runs-ago=1")
    for arguments, expected in [("best --runs-ago 1", "7"), ("--runs-ago 1 0", "0"), ("1", "5")]:
        wad(f"undo {arguments}")
        assert file.read_text() == expected
