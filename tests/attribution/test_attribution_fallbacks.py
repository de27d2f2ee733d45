"""Attribution of files and processes when recording is off or the system lacks a feature."""

import os
import re
import signal
import subprocess

import pytest

from tests.support.processes import find_processes
from tests.support.restricted_system import GVISOR, write_python_without
from tests.support.undo import (
    BLOCKING_COMMAND,
    REQUIRES_WRITE_RECORDING,
    build_native_write,
    read_texts,
    release_blocked_call,
    run_during_blocked_call,
    run_shell,
    wait_for_blocked_call,
)
from tests.support.waiting import wait_until
from wad_magic.testing import bash, python, say

pytestmark = REQUIRES_WRITE_RECORDING

PID_REUSE_SCRIPT = """
import subprocess, time
from wad_magic.attribution import context
from wad_magic.attribution.process_tags import ProcessTags
from wad_magic.attribution.process_tracker import ProcessTracker
from wad_magic.patches.spawn import SpawnPatches
from wad_magic.sandbox.confinement import ProcessConfiner

tags = ProcessTags(b"notebook")
with SpawnPatches(tags, ProcessConfiner(str), tuple).install_patches():
    with context.run_as_agent():
        exited_process = subprocess.Popen(["true"])
        exited_process.wait()
        agent_process = subprocess.Popen(["sleep", "60"])
    time.sleep(0.02)  # Process start times have a resolution of 0.01 seconds.
    with open("/proc/sys/kernel/ns_last_pid", "w") as file:
        file.write(str(exited_process.pid - 1))
    user_process = subprocess.Popen(["sleep", "60"])
    ProcessTracker(tags).kill_processes()
    user_process.terminate()
    print(user_process.pid == exited_process.pid, agent_process.wait(), user_process.wait())
"""


def test_without_recording_only_score_inputs_and_protected_files_are_reverted(
    wad, server, working_directory
):
    wad.settings.record_writes = False
    run_shell("printf 5 > score; printf mine > labels", working_directory)
    server.script += [bash("printf 1 | tee score labels > other"), say("Worse.")]
    options = """--keep-best --protect labels --maximize "int(open('score').read())" """
    assert "lists them as uncertain" in wad(f"1m {options} task")
    wad("wait")
    assert read_texts(working_directory) == {"score": "5", "labels": "mine", "other": "1"}
    assert "other (added by an unknown author" in wad("diff")

    output = wad("undo 0")
    assert "Uncertain who changed these, so kept: other\n" in output
    assert "as they were" not in output

    suggested_command = re.search(r"%wad (undo .*--include-uncertain)", output)[1]
    wad(suggested_command)
    assert read_texts(working_directory) == {"score": "5", "labels": "mine"}


def test_without_fanotify_only_native_writes_are_uncertain(
    start_kernel, server, working_directory, tmp_path
):
    kernel = start_kernel(python=write_python_without(tmp_path, "fanotify"))
    server.script += [
        python(f"open('plain', 'w').close(); {build_native_write('native')}"),
        bash(f"touch shell; {BLOCKING_COMMAND}"),
    ]
    assert "through native code" in kernel.run_checked("%wad say task")
    run_during_blocked_call("touch mine", working_directory)

    output = kernel.run_checked("%wad wait\n%wad undo 0")
    assert "Removed: plain, shell\nKept, since the agent did not change them: mine\n" in output
    assert "so kept: native\n" in output


def test_under_gvisor_only_the_agents_processes_are_killed(
    start_kernel, server, working_directory, tmp_path
):
    kernel = start_kernel(python=write_python_without(tmp_path, *GVISOR))
    marker = f"sleep 600.{os.getpid()}"
    server.script += [
        bash(f"setsid {marker}1 >/dev/null 2>&1 & touch shell"),
        python(f"import subprocess as s; s.Popen(['sh', '-c', '(setsid {marker}2 &)'], env={{}});"),
        python(f"import os\nif not os.fork(): os.execvpe('sleep', '{marker}3'.split(), {{}})"),
        python("open('plain', 'w').close()"),
        bash(BLOCKING_COMMAND),
    ]
    kernel.run_checked("import platform; platform.release = lambda: '6.1.85+'")
    kernel.run_checked(f"import subprocess; user_process = subprocess.Popen('{marker}4'.split())")
    assert "to confine them, it takes Landlock" in kernel.run_checked("%wad say task")
    wait_until(lambda: len(find_processes(marker)) == 4)
    wait_for_blocked_call(working_directory)
    release_blocked_call(working_directory)

    output = kernel.run_checked("%wad wait\n%wad undo 0")
    wait_until(lambda: len(find_processes(marker)) == 1)
    assert kernel.evaluate_expression("user_process.poll()") is None
    assert "Removed: plain\nUncertain who changed these, so kept: shell\n" in output


def test_a_user_process_that_reuses_the_pid_of_an_agent_process_is_not_killed(tmp_path):
    """Use the process tags of macOS, in a pid namespace whose next pid can be selected."""
    unshare_command = "unshare --map-root-user --pid --fork --mount-proc"
    if subprocess.run(f"{unshare_command} true", shell=True).returncode:
        pytest.skip("this user cannot create namespaces")
    script = tmp_path / "reuse.py"
    script.write_text(PID_REUSE_SCRIPT)
    interpreter = write_python_without(tmp_path, "lock_limit")

    output = subprocess.check_output([*unshare_command.split(), interpreter, script], text=True)
    assert output == f"True {-signal.SIGKILL} {-signal.SIGTERM}\n"
