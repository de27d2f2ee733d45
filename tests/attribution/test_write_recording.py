"""The recorder attributes every write of the agent's, despite clock skew and crashes."""

import os
import signal
import threading

import psutil
import pytest

from tests.support.restricted_system import write_python_without
from tests.support.undo import (
    BLOCKING_COMMAND,
    REQUIRES_WRITE_RECORDING,
    build_native_write,
    read_texts,
    reply_after,
    run_during_blocked_call,
    run_shell,
    wait_for_kernel_exit,
)
from tests.support.waiting import wait_until
from wad_magic.attribution.seccomp import Operation
from wad_magic.attribution.write_log import WriteLog
from wad_magic.testing import bash, call, python, say
lazy from wad_magic.attribution.write_ledger import WriteLedger

pytestmark = REQUIRES_WRITE_RECORDING

WRITING_CALLS = [
    bash("sed -i s/mine/agent/ src/a; cp -p src/a copy; ln src/a hard; ln -s src soft"),
    bash("mkdir -p x/y; echo 1 > x/y/z; tar cf ../t x; rm -r x; tar xf ../t; mv x moved"),
    bash("truncate -s 1 src/b; chmod 600 src/c; cd src; (sleep 0.1; echo late > orphan) & wait"),
    bash("exec 3> open; mv open renamed; echo 1 >&3"),
    bash("echo 2 >&3"),
    python(f"import os; os.makedirs('out/deep'); {build_native_write('out/deep/a.csv')}"),
    python(f"!mkdir shell\n{build_native_write('shell/a.csv')}"),
    python("import shutil; shutil.copytree('src', 'tree'); os.rename('tree', 'renamed-tree')"),
    python("print('agent', file=log, flush=True)"),
    python(
        "import multiprocessing as mp\nfor method in ('fork', 'spawn', 'forkserver'):\n"
        "    with mp.get_context(method).Pool(1) as pool: pool.apply(os.mkdir, [method])"
    ),
    python("open('job', 'w').write('1'); __import__('os').remove('src/d')", background=True),
    call("jobs", action="wait"),
    call("write", file_path="new/deep/file", content="agent"),
]
# Code that makes the timestamps of files disagree with the kernel's clock, as a file server's can.
CLOCK_PATCHES = {
    "ahead": """
time.time_ns = lambda now=time.time_ns: now() - 200_000_000
time.time = lambda: time.time_ns() / 1e9""",
    "whole seconds": """
def lstat(*arguments, real=os.lstat, **options):
    info = real(*arguments, **options)
    times = {name: getattr(info, name) // 10**9 * 10**9 for name in dir(info) if "_ns" in name}
    return os.stat_result(tuple(info), times)
os.lstat = lstat""",
}


def find_recorder(kernel):
    children = psutil.Process(kernel.pid).children()
    return next(child for child in children if "recorder_process" in " ".join(child.cmdline()))


def start_run_with_job(kernel, server, job_command):
    """Start a run without crash recovery, and wait until it has started `job_command` as a job."""
    server.script += [bash(job_command, background=True), bash("sleep 600")]
    kernel.run_checked("%config Wad.crash_recovery = False\n%wad 1h task")
    wait_until(lambda: len(server.requests) == 2)


def kill_kernel(kernel):
    os.kill(kernel.pid, signal.SIGKILL)
    wait_for_kernel_exit(kernel)


@pytest.mark.parametrize("missing_features", [(), ("sibling_memory",)], ids=["plain", "yama"])
def test_every_kind_of_write_is_attributed_to_the_agent(
    start_kernel, server, working_directory, tmp_path, missing_features
):
    interpreter = None
    if missing_features:
        interpreter = write_python_without(tmp_path, *missing_features)
    kernel = start_kernel(python=interpreter)
    run_shell("mkdir src; echo mine | tee src/a src/b src/c > src/d", working_directory)
    kernel.run_checked("log = open('log', 'w')")
    expected = read_texts(working_directory)
    server.script += WRITING_CALLS

    output = kernel.run_checked("%wad say task\n%wad wait")
    assert b'"is_error"' not in server.requests[-1].raw
    assert "uncertain" not in output

    assert "The files are as they were" in kernel.run_checked("%wad undo 0")
    assert read_texts(working_directory) == expected
    assert [path.name for path in working_directory.iterdir() if path.is_dir()] == ["src"]


@pytest.mark.parametrize("clock_kind", CLOCK_PATCHES)
def test_attribution_does_not_depend_on_the_file_system_clock(
    kernel, server, working_directory, clock_kind
):
    run_shell("printf 0 | tee model > labels", working_directory)
    for number in (1, 2, 3):
        server.script += [bash(f"printf {number} | tee model > labels"), say("Done.")]
    kernel.run_checked(f"import os, time{CLOCK_PATCHES[clock_kind]}\n%wad 1h --protect labels task")
    wait_until(lambda: len(server.requests) > 6)
    kernel.run_checked("%wad off")
    assert read_texts(working_directory) == {"model": "3", "labels": "0"}

    kernel.run_checked("%wad undo 0")
    assert read_texts(working_directory) == {"model": "0", "labels": "0"}


def test_a_system_call_that_outlasts_the_failure_timeout_is_attributed_to_the_agent(tmp_path):
    source = tmp_path / "new"
    target = tmp_path / "data"
    source.write_text("agent")
    ledger = WriteLedger(WriteLog(tmp_path / "log"))
    ledger.root = str(tmp_path)
    with ledger.inotify:
        operation = Operation("rename", (str(source), str(target)))
        ledger.begin_operation(operation, threading.get_native_id())
        ledger.expire_operations(timeout=0)
        source.rename(target)
        assert ledger.get_authors([str(target)]) == {str(target): "agent"}


def test_a_jobs_write_after_a_kernel_crash_is_attributed_to_the_agent(
    kernel, server, working_directory
):
    start_run_with_job(kernel, server, f"{BLOCKING_COMMAND}; echo late > made")
    recorder = find_recorder(kernel)
    kill_kernel(kernel)
    run_during_blocked_call("printf mine > paper.md", working_directory)
    wait_until((working_directory / "made").exists)
    kernel.restart(now=True)

    output = kernel.run_checked("%load_ext wad_magic\n%wad undo 0")
    assert "Removed: made\nKept, since the agent did not change them: paper.md" in output
    kernel.close()
    wait_until(lambda: not recorder.is_running() or recorder.status() == "zombie")


def test_undo_restores_an_edit_that_a_job_overwrote_after_a_kernel_crash(
    kernel, server, working_directory
):
    (working_directory / "config").write_text("old")
    start_run_with_job(kernel, server, f"{BLOCKING_COMMAND}; echo agent > config; touch ../done")
    kill_kernel(kernel)
    run_during_blocked_call("printf mine > config", working_directory)
    wait_until((working_directory.parent / "done").exists)
    kernel.restart(now=True)

    kernel.run_checked("%load_ext wad_magic\n%wad undo 0")
    assert read_texts(working_directory) == {"config": "mine"}


def test_a_killed_recorder_is_replaced(kernel, server):
    def kill_recorder():
        recorder = find_recorder(kernel)
        recorder.kill()
        wait_until(lambda: recorder.status() == "zombie")

    server.script += [bash("touch first"), reply_after(kill_recorder, bash("touch second"))]
    assert "Removed: first, second" in kernel.run_checked("%wad say task\n%wad wait\n%wad undo 0")
