"""Each state of the files stays restorable when a pause, a restart or a crash interrupts a turn."""

import os
import time

from tests.support.undo import EXPENSIVE_REPLY, wait_for_kernel_exit
from tests.support.waiting import wait_until
from wad_magic.testing import bash, python, say


def test_undo_works_after_a_pause_before_the_first_turn(wad, server, working_directory):
    # The data fills the same share of the store as 1.2 GB does with the default capacity.
    wad.settings.checkpoint_store_mb = 1
    (working_directory / "data").write_bytes(os.urandom(600_000))
    (working_directory / "code.py").write_text("mine")
    server.script += [bash("echo agent > code.py"), say("Done.")]
    wad('1s --maximize "1" task')
    # The baseline score needs the main thread, which this test occupies.
    wait_until(lambda: "Waiting for your cell" in wad("status"))
    wad("pause")
    wad.run_to_completion("resume")

    wad("undo 0")
    assert (working_directory / "code.py").read_text() == "mine"


def test_off_after_a_pause_keeps_the_checkpoint_of_the_turn(wad, server, working_directory):
    server.script.append(EXPENSIVE_REPLY + bash("echo agent > model.txt"))
    assert wad.run_to_completion("1h --budget 0.02 task").state == "paused"
    (working_directory / "model.txt").write_text("user edit")
    wad("off")

    wad("undo 1 model.txt")
    assert (working_directory / "model.txt").read_text() == "agent\n"


def test_diff_includes_a_turn_that_a_restart_interrupted(kernel, server):
    duration_seconds = 3
    server.script += [bash("echo agent > made"), bash("sleep 600")]
    kernel.run_checked(f"%wad {duration_seconds}s task")
    deadline = time.time() + duration_seconds
    wait_until(lambda: len(server.requests) == 2)
    kernel.restart()
    wait_until(lambda: time.time() > deadline)

    kernel.run_checked("%load_ext wad_magic")
    assert "made" in kernel.run_checked("%wad diff")


def test_a_user_edit_after_a_restart_is_restorable(kernel, server, working_directory):
    file = working_directory / "f"
    server.script += [bash("echo first > f"), bash("sleep 600")]
    kernel.run_checked("%wad 1h task")
    wait_until(lambda: len(server.requests) == 2)
    kernel.restart()
    file.write_text("mine")
    server.script += [bash("echo agent > f"), say("Done.")]
    kernel.run_checked("%load_ext wad_magic\n%wad resume")
    wait_until(lambda: len(server.requests) > 4)
    kernel.run_checked("%wad off")

    restored_texts = set()
    for number in range(len(kernel.get_turns_text().splitlines())):
        kernel.run_checked(f"%wad undo {number}")
        if file.exists():
            restored_texts.add(file.read_text())
    assert "mine" in restored_texts


def test_diff_includes_a_turn_that_the_new_command_interrupted(kernel, server, working_directory):
    server.script.append(bash("echo agent > made; sleep 600"))
    kernel.run_checked("%wad 1h task")
    wait_until((working_directory / "made").exists)
    kernel.run_checked("%wad new\n%wad off")
    assert "made" in kernel.run_checked("%wad diff")


def test_a_checkpoint_excludes_the_writes_of_an_interrupted_check(wad, server, working_directory):
    server.script += [bash("echo agent > f"), say("Done.")]
    wad('1h --check "echo half > f; touch began; sleep 600" task')
    wait_until((working_directory / "began").exists)
    wad("off")

    wad("undo 1")
    texts = [path.read_text() for path in working_directory.iterdir() if "report" not in path.name]
    assert texts == ["agent\n"]


def test_undo_reverts_the_write_of_a_crashing_call_and_keeps_a_later_edit(
    kernel, server, working_directory
):
    server.script.append(python("import os; open('made', 'w').close(); os.kill(os.getpid(), 9)"))
    kernel.send_cell("%config Wad.crash_recovery = False\n%wad 1h task")
    wait_for_kernel_exit(kernel)
    kernel.restart(now=True)
    (working_directory / "paper.md").write_text("mine")

    kernel.run_checked("%load_ext wad_magic\n%wad undo 0")
    assert [path.name for path in working_directory.iterdir()] == ["paper.md"]
