"""How the deadline interacts with pausing and extending a run."""

from tests.support.model_requests import wait_for_request
from tests.support.waiting import BLOCK_UNTIL_GO, wait_until
from wad_magic.testing import bash, say


def test_paused_run_ends_at_its_deadline(kernel):
    kernel.run_checked("%wad 2s task\n%wad pause")
    assert "It was paused" in kernel.wait_for_state("idle").reason


def test_extend_retracts_the_request_to_wrap_up(wad, server, working_directory):
    def reply_at_deadline(_):
        wad.clock.time += 60
        return bash("true")

    server.script += [reply_at_deadline, bash(BLOCK_UNTIL_GO), bash("sleep 600")]
    wad("1m task")
    assert "Time is up" in wait_for_request(server, 1).text
    wad("extend 1h")
    (working_directory / "go").touch()
    assert "no need to wrap up" in wait_for_request(server, 2).text


def test_run_paused_after_its_deadline_can_resume_its_last_turn(wad, server):
    server.script += [bash("sleep 600"), say("Closing words.")]
    wad("1m task")
    wait_until(lambda: "Running bash" in wad("status"))
    wad.clock.time += 90
    assert wad.run_to_completion("pause").state == "paused"
    assert wad.run_to_completion("resume").reason == "Reached its deadline."
    assert "Closing words" in wad("log")
