"""What saving the working directory costs, beside git and cp."""

import os
import statistics
import subprocess
import time

from benchmarks.scale import create_files
from benchmarks.support import (
    WorkloadServer,
    measure_megabytes,
    measure_seconds,
    start_kernel,
    track_peak_megabytes,
)
from tests.support.waiting import wait_until
from wad_magic.testing import ScriptedServer, bash, say

COMMIT_COMMAND = "git add -A && git -c user.name=a -c user.email=a@b commit -qm x"


def time_shell_command(kernel, script):
    options = {
        "cwd": kernel.working_directory,
        "env": kernel.environment,
        "stdout": subprocess.DEVNULL,
    }
    return measure_seconds(lambda: subprocess.run(script, shell=True, check=True, **options))


def measure_many_files():
    def build_step(step_number):
        if step_number <= 20:
            return bash(f"echo {step_number}")
        return bash(f"echo {step_number} > d0/f5.py") if step_number % 2 else say("Done.")

    print("Median ms. Ours is a whole gap between a reply and the next request, saves included.")
    for file_count in (10, 10_000, 50_000):
        with WorkloadServer(build_step, 60) as server, start_kernel(server.environment) as kernel:
            create_files(kernel.working_directory, file_count)
            time.sleep(1.1)  # Or git would not trust its index.
            time_shell_command(
                kernel,
                f"git init -q -b main && git config gc.auto 0 && {COMMIT_COMMAND} && git gc -q",
            )
            status = statistics.median(time_shell_command(kernel, "git status") for _ in range(9))
            commit = statistics.median(
                time_shell_command(kernel, f"echo {step_number} >d0/f5.py; {COMMIT_COMMAND}")
                for step_number in range(9)
            )
            kernel.run_checked("%wad 4 work")
            server.done.wait()
        gaps = server.gaps
        quiet, writing, turn = map(statistics.median, (gaps[2:20], gaps[20:60:2], gaps[21:60:2]))
        print(
            f"{file_count:6,} files: a call that changes nothing {1000 * quiet:.1f}, git status "
            f"{1000 * status:.1f} ({quiet / status:.2f}); one that writes {1000 * writing:.1f}; "
            f"end of turn {1000 * turn:.0f}, git commit {1000 * commit:.0f} ({turn / commit:.2f})",
            flush=True,
        )


def measure_large_file():
    def time_next_request(line):
        server.requests.clear()
        os.sync()
        start_time = time.time()
        kernel.run_checked(line)
        elapsed_seconds = wait_until(lambda: server.requests, 300)[0].at - start_time
        kernel.run_checked("%wad wait" if "say" in line else "%wad off")
        return elapsed_seconds

    def measure_stored_bytes():
        return sum(
            path.stat().st_size
            for path in kernel.working_directory.parent.glob("home/state/*/files-*/pieces/*")
        )

    with ScriptedServer() as server, start_kernel(server.environment) as kernel:
        time_next_request("%wad 1 Import the SDK")
        time_shell_command(kernel, "head -c 2000000000 /dev/urandom > data; sync")
        copy = statistics.median(
            (
                time_shell_command(kernel, "cp data ../copy"),
                time_shell_command(kernel, "rm ../copy; sync"),
            )[0]
            for _ in range(3)
        )
        synced_copy = time_shell_command(kernel, "cp data ../copy; sync")
        time_shell_command(kernel, "rm ../copy; sync")
        before = measure_megabytes(kernel.pid)
        with track_peak_megabytes(kernel.pid) as peak:
            first = time_next_request("%wad 1 work")
        print(
            f"First save of 2 GB: {first:.2f} s, cp {copy:.2f} s ({first / copy:.2f}), "
            f"cp and sync {synced_copy:.2f} s ({first / synced_copy:.2f}), "
            f"{peak[0] - before:+.0f} MB of memory"
        )
        before = measure_stored_bytes()
        server.script.append(bash("(echo header; cat data) > new; mv new data"))
        time_next_request("%wad say Put a line in front")
        added_megabytes = (measure_stored_bytes() - before) / 1e6
        print(f"A line put in front adds {added_megabytes:.1f} MB to the store")
        print(f"Undo: {measure_seconds(kernel.run_checked, '%wad undo 0'):.2f} s")
        assert (kernel.working_directory / "data").stat().st_size == 2_000_000_000
