"""Queueing jobs, waiting for them, and keeping them alive across a pause or a crash."""

import os
import signal

import pytest

from tests.support.crashes import restart_after_crash
from tests.support.processes import find_processes
from tests.support.tool_calls import join_sent_text
from tests.support.waiting import BLOCK_UNTIL_GO, wait_until
from wad_magic.journal import events
from wad_magic.testing import bash, call, python, say
from wad_magic.util import resources

pytestmark = pytest.mark.slow

WRITE_LARGE_LOG_AND_BLOCK = (
    "head -c 9000000 /dev/zero | tr '\\0' x; echo; echo $PWD; touch ../began; sleep 600"
)
BLOCKING_PYTHON_JOB = """\
import os, time
open('began', 'w')
while not os.path.exists('go'):
    time.sleep(0.02)
y = x + 1"""


def wait_for_status_text(wad, *fragments):
    """Wait until one output of `%wad status` contains all of `fragments`."""

    def has_fragments():
        status_text = wad("status")
        return all(fragment in status_text for fragment in fragments)

    wait_until(has_fragments)


def test_single_turn_waits_for_its_job_across_a_pause(wad, server, working_directory):
    server.script += [bash(BLOCK_UNTIL_GO, background=True), say("Waiting.")]
    wad("say task")
    wait_for_status_text(wad, "Waiting for")
    for command in ("pause", "resume", "rule add Be brief"):
        wad(command)
    (working_directory / "go").touch()
    assert wad.run_to_completion("status").reason == "Answered."
    sent_text = join_sent_text(server)
    assert "Job 1 finished" in sent_text
    assert sent_text.count("Working directory") == 1


def test_job_beyond_the_core_count_is_queued_until_another_is_killed(
    wad, server, working_directory, state_home
):
    def stop_run(_request):
        wad.extension.console.session.request_stop(events.RunEnded("off"))
        return bash("sleep 600")

    core_count = resources.count_cores()
    queued_job_id = core_count + 1
    server.script += [bash("mkdir sub; cd sub"), bash(WRITE_LARGE_LOG_AND_BLOCK, background=True)]
    server.script += [bash(f"sleep 60{n}", background=True) for n in range(core_count - 1)]
    server.script += [
        bash("echo last", background=True) + bash("until [ -e ../began ]; do sleep 0.02; done"),
        bash("sleep 9", timeout_s=0.1)
        + call("jobs", action="wait", id=1, timeout_s=0.1)
        + call("jobs", action="tail", id=1),
        bash(f"cat {state_home}/*/jobs/1/log | wc -c")
        + call("jobs", action="kill", id=1)
        + call("jobs", action="wait", id=queued_job_id),
        stop_run,
    ]
    wad.run_to_completion("say task")
    queue_request, inspection_request, kill_request = list(server.requests)[-3:]
    assert "is queued" in queue_request.results[0]
    assert "Job 1, running" in inspection_request.results[1]
    assert f"{working_directory}/sub" in inspection_request.results[2]
    log_size = int(kill_request.results[0].split()[0])
    assert log_size < 2_000_000
    assert "Job 1 was killed by you" in kill_request.results[1]
    expected_result = f"Job {queued_job_id} finished. It ran for 0:00:01.\nlast"
    assert expected_result in "".join(kill_request.results)
    assert not list(state_home.glob("*/jobs/[0-9]*"))


def test_waiting_only_warms_the_cache_until_a_job_result_resumes_the_agent(
    wad, server, working_directory
):
    server.script += [
        bash(f"{BLOCK_UNTIL_GO}; echo loss 0.1", background=True),
        say("Waiting."),
        bash("sleep 600.3", background=True),
        say("Waiting."),
        say("Wrapped up."),
    ]
    wad("1h task")
    wait_for_status_text(wad, "Waiting for 1 job", "Job 1, running")
    for request_count in (3, 4, 5):
        wad.clock.time += 280
        wait_until(lambda count=request_count: len(server.requests) == count)
        wait_until(lambda: server.requests[-1].usage)
    (working_directory / "go").touch()
    wait_for_status_text(wad, "Waiting for 1 job", "Job 2")
    warming_flags = [request.only_warms for request in server.requests]
    assert warming_flags == [False, False, True, True, True, False, False]
    resuming_request = server.requests[5]
    assert "loss 0.1" in resuming_request.last_blocks[0]["text"]
    assert resuming_request.text == "Ok, keep working."
    assert resuming_request.usage["cache_read_input_tokens"] > 1000

    wad.clock.time += 3600
    wad("wait")
    assert "Time is up" in server.requests[-1].text
    assert "Job 2, running" in server.requests[-1].text
    assert not find_processes("sleep 600.3")
    assert "killed when the run ended" in wad("log 9")


def test_job_survives_a_pause_and_a_kernel_crash(kernel, server, working_directory):
    server.script += [python(BLOCKING_PYTHON_JOB, background=True, returns=["y"]), say("Waiting.")]
    server.default = call("jobs", action="wait")
    kernel.run_checked("x = 1\n%wad 1 task")
    wait_until((working_directory / "began").exists)
    kernel.run_checked("%wad pause\n%wad resume")
    os.kill(kernel.pid, signal.SIGKILL)
    restart_after_crash(kernel)
    wait_until(lambda: "kernel has restarted" in join_sent_text(server))
    assert "Job 1, running" in join_sent_text(server)
    (working_directory / "go").touch()
    wait_until(lambda: kernel.evaluate_expression("globals().get('y')") == 2)
