"""Overhead, cost and memory beside the SDK's `tool_runner`, and beside pi if it is on PATH."""

import json
import shutil
import statistics
import subprocess
import sys
from pathlib import Path

from benchmarks.support import (
    WorkloadServer,
    create_scratch_directory,
    measure_megabytes,
    start_kernel,
    track_peak_megabytes,
)
from tests.support.waiting import wait_until
from wad_magic.testing import bash, python, say

PLOT_CODE = "import matplotlib.pyplot as plt; plt.plot([0, {}]);"


def run_wad(server, observe_run=lambda kernel: None):
    with start_kernel(server.environment) as kernel, track_peak_megabytes(kernel.pid) as peak:
        kernel.run_checked("%wad 4 work")
        observe_run(kernel)
        server.done.wait()
        kernel.run_checked("%wad off")
    return peak[0]


def run_process(server, command, prepare_directory=lambda working_directory: {}):
    with create_scratch_directory(server.environment) as (working_directory, environment):
        process = subprocess.Popen(
            command,
            cwd=working_directory,
            env=environment | prepare_directory(working_directory),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
        )
        with track_peak_megabytes(process.pid) as peak:
            process.wait()
    assert server.done.is_set(), f"{command} stopped early"
    return peak[0]


def run_pi(server):
    def write_configuration(working_directory):
        models = {"providers": {"anthropic": {"baseUrl": server.url}}}
        (working_directory / "models.json").write_text(json.dumps(models))
        quiet = {"enableInstallTelemetry": False, "enableAnalytics": False}
        (working_directory / "settings.json").write_text(json.dumps(quiet))
        offline = {"PI_OFFLINE": "1", "PI_TELEMETRY": "0", "PI_SKIP_VERSION_CHECK": "1"}
        return offline | {"PI_CODING_AGENT_DIR": str(working_directory)}

    command = ["pi", "--offline", "--provider", "anthropic", "--model", "claude-opus-5-6"]
    return run_process(server, [*command, "-p", "work"], write_configuration)


def create_sdk_runner(loop):
    return lambda server: run_process(
        server, [sys.executable, Path(__file__).with_name("sdk_peer.py"), loop]
    )


PI_RUNNERS = {"pi": run_pi} if shutil.which("pi") else {}
SDK_RUNNERS = {
    "tool_runner": create_sdk_runner("default"),
    "tool_runner, thread=False": create_sdk_runner("no-thread"),
    "floor": create_sdk_runner("floor"),
}


def build_small_step(step_number):
    return (say("x" * 400) + bash(f"echo {step_number}")).but(deltas=10)


def measure_gap():
    print("Median ms from reply to next request, and ours as a ratio: steps 10-30, 980-1000")
    wad_result = None
    for name, run in ({"wad_magic": run_wad} | PI_RUNNERS | SDK_RUNNERS).items():
        with WorkloadServer(build_small_step, 1000) as server:
            run(server)
        gaps = [
            1000 * statistics.median(server.gaps[step_number : step_number + 20])
            for step_number in (10, 980)
        ]
        wad_result = wad_result or gaps
        cells = [
            f"{gap:6.1f} ({our_gap / gap:.2f})"
            for our_gap, gap in zip(wad_result, gaps, strict=True)
        ]
        print(f"{name:28}", *cells, flush=True)


def measure_cost():
    def build_step(step_number):
        return say("x" * 1950) + bash(f"echo {step_number}; printf %04000d 0")

    wad_result = None
    for name, run in {
        "wad_magic": lambda server: run_wad(server, create_rule_adder(server)),
        **PI_RUNNERS,
    }.items():
        with WorkloadServer(build_step, 1000, is_billed=True, max_tokens=2_000_000) as server:
            run(server)
        wad_result = wad_result or server.dollars
        cached_tokens = [usage["cache_read_input_tokens"] for usage in server.usages]
        uncached_tokens = [
            usage["input_tokens"] + usage["cache_creation_input_tokens"] for usage in server.usages
        ]
        cached_share = sum(cached_tokens) / (sum(cached_tokens) + sum(uncached_tokens))
        print(
            f"{name:10} ${server.dollars:.2f} ({wad_result / server.dollars:.2f}); "
            f"{cached_share:.1%} of input from the cache; "
            f"largest context {max(map(sum, zip(cached_tokens, uncached_tokens, strict=True))):,}",
            flush=True,
        )


def create_rule_adder(server):
    def observe_run(kernel):
        for number in range(1, 10):
            wait_until(lambda step_number=number: len(server.usages) > 100 * step_number, 600)
            kernel.run_checked(f"%wad rule add Rule {number}")

    return observe_run


def measure_memory():
    def build_step(step_number):
        return (
            python(PLOT_CODE.format(step_number))
            if step_number % 50 == 0
            else build_small_step(step_number)
        )

    sizes = {}

    def record_sizes(kernel):
        for steps in (1000, 10_000):
            wait_until(lambda step_number=steps: len(server.usages) >= step_number, 1800)
            sizes[steps] = measure_megabytes(kernel.pid)

    with WorkloadServer(build_step, 10_000) as server:
        peak = run_wad(server, record_sizes)
    growth = sizes[10_000] / sizes[1000] - 1
    print(f"{sizes[1000]:.0f} MB at step 1,000, {sizes[10_000]:.0f} at 10,000 ({growth:+.1%})")
    for name, run in PI_RUNNERS.items():
        with WorkloadServer(build_small_step, 1000) as server:
            peer_megabytes = run(server)
        print(
            f"Peak: ours {peak:.0f} MB, {name} {peer_megabytes:.0f} MB in 1,000 steps "
            f"({peak / peer_megabytes:.2f})"
        )
