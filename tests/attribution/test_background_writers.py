"""A write by a background process or thread is attributed to whoever started the writer."""

import os
import signal
import subprocess
import threading

import pytest

from tests.support.processes import find_processes
from tests.support.undo import parse_redo_command, read_files, reply_after
from tests.support.waiting import wait_until
from wad_magic.testing import bash, python, say

pytestmark = pytest.mark.slow

START_WRITER = {
    "thread": "threading.Thread("
    "target=lambda: (go.wait(), open('result', 'w').write('late')), name='writer').start()",
    "process": "os.system('(until [ -e {flag} ]; do sleep 0.02; done; printf late > result) &')",
}


def test_a_background_write_after_the_last_turn_is_attributed_to_the_agent(
    wad, server, working_directory, tmp_path
):
    flag = tmp_path / "go"
    result = working_directory / "result"

    def release_writer():
        flag.touch()
        wait_until(result.exists)

    server.script += [
        bash(f"(until [ -e {flag} ]; do sleep 0.02; done; echo late > result) >/dev/null &"),
        say("Started."),
        reply_after(release_writer, say("Nothing is left.")),
    ]
    wad.run_to_completion("1s task")
    assert "+late" in wad("diff")
    assert "outside the agent" not in wad("turns")

    output = wad("undo 0")
    assert not result.exists()
    wad(parse_redo_command(output))
    assert result.read_text() == "late\n"


@pytest.mark.parametrize("writer_kind", START_WRITER)
def test_a_writer_that_outlives_a_python_call_is_attributed_to_the_agent(
    wad, server, working_directory, tmp_path, writer_kind
):
    flag = tmp_path / "go"
    result = working_directory / "result"

    def run_writer_to_completion():
        flag.touch()
        wad.shell.user_ns["go"].set()
        wait_until(lambda: result.exists() and result.read_text())
        wait_until(lambda: all(thread.name != "writer" for thread in threading.enumerate()))
        wait_until(lambda: not find_processes(str(flag)))

    start_writer = START_WRITER[writer_kind].format(flag=flag)
    server.script += [
        python(f"import os, threading; go = threading.Event()\n{start_writer}"),
        reply_after(run_writer_to_completion, say("Done.")),
    ]
    wad.run_to_completion("say task")
    assert "+late" in wad("diff")


def test_a_user_edit_is_not_attributed_to_an_idle_background_process(
    wad, server, working_directory
):
    paper = working_directory / "paper.md"
    server.script += [
        bash("sleep 600 &"),
        reply_after(lambda: paper.write_text("mine"), bash("touch made")),
    ]
    wad.run_to_completion("say task")

    wad("undo 0")
    assert list(read_files(working_directory)) == ["paper.md"]


def test_undo_reverts_every_write_of_a_busy_background_process(wad, server, working_directory):
    (working_directory / "model").write_text("mine")
    server.script.append(bash("while :; do echo $RANDOM > model; done &"))
    server.script += [bash(f"echo {n}") for n in range(20)]
    wad.run_to_completion("say task")
    assert "outside the agent" not in wad("turns")

    wad("undo 0")
    assert (working_directory / "model").read_text() == "mine"


def test_undo_keeps_a_file_that_a_user_process_writes_during_a_call(wad, server, working_directory):
    script = "until [ -e began ]; do sleep 0.02; done; echo 1 > result; sleep 600"
    process = subprocess.Popen(["sh", "-c", script], start_new_session=True)
    try:
        # The glob keeps the name of the file out of the agent's command.
        server.script.append(bash("touch began; until [ -e resul? ]; do sleep 0.02; done"))
        wad.run_to_completion("say task")
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()

    assert "did not change them: result" in wad("undo 0")
    assert list(read_files(working_directory)) == ["result"]
