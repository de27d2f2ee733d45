"""What the extension costs the user's kernel."""

import multiprocessing
import statistics
import time

from benchmarks.support import (
    WorkloadServer,
    measure_megabytes,
    measure_seconds,
    start_kernel,
    track_peak_megabytes,
)
from wad_magic.testing import ScriptedServer, bash, call, python, say


def _serve_endless_stream(pipe):
    with ScriptedServer(
        default=lambda request: (
            say("word " * 50_000).but(deltas=50_000) + bash(f"echo {request.at}")
        )
    ) as server:
        pipe.send(server.environment)
        pipe.recv()


def measure_cell_latency():
    def measure_p95(kernel):
        times = []
        for _ in range(400):
            time.sleep(0.03)
            times.append(measure_seconds(kernel.run_checked, "1 + 1"))
            kernel.messages.clear()
        return 1000 * statistics.quantiles(times, n=20)[-1]

    client_end, server_end = (
        multiprocessing.Pipe()
    )  # The server gets its own process, and so its own GIL.
    multiprocessing.get_context("fork").Process(
        target=_serve_endless_stream, args=(server_end,)
    ).start()
    with start_kernel(client_end.recv()) as kernel:
        idle = measure_p95(kernel)
        kernel.run_checked("%wad 4 work")
        busy = measure_p95(kernel)
        tokens = kernel.get_status().tokens
    client_end.send("stop")
    assert tokens, "nothing was streamed"
    print(f"Trivial cell, p95: {idle:.1f} ms idle, {busy:.1f} ms streaming ({busy / idle:.2f})")


def time_in_kernel(kernel, code):
    kernel.run_checked(
        f"import time; start_time = time.perf_counter()\n{code}\n"
        "elapsed = time.perf_counter() - start_time"
    )
    return kernel.evaluate_expression("elapsed")


def measure_load_time():
    def measure_median(code):
        times = []
        for _ in range(5):
            with start_kernel({}, load=False) as kernel:
                times.append(time_in_kernel(kernel, code))
        return 1000 * statistics.median(times)

    ours = measure_median("%load_ext wad_magic")
    sdk = measure_median("import anthropic")
    print(f"%load_ext {ours:.0f} ms, import anthropic {sdk:.0f} ms ({ours / sdk:.2f})")


def measure_bulk_data():
    def build_write_call(size_kb):
        return call("write", file_path="f", content="x" * size_kb * 1000).but(deltas=size_kb * 50)

    steps = {
        "warm-up": python("1") + bash("true") + build_write_call(1),
        **{f"a {size_kb} KB tool input": build_write_call(size_kb) for size_kb in (200, 2000)},
        **{
            f"python prints {size_mb} MB": python(
                f"for _ in range({size_mb}_000): print('x' * 999)"
            )
            for size_mb in (20, 200)
        },
        **{
            f"bash prints {size_mb} MB": bash(f"yes {'x' * 99} | head -c {size_mb}000000")
            for size_mb in (20, 200)
        },
    }
    with WorkloadServer(None, 0) as server, start_kernel(server.environment) as kernel:
        for name, build_step in steps.items():
            server.script.append(build_step)
            before = measure_megabytes(kernel.pid)
            with track_peak_megabytes(kernel.pid) as peak:
                elapsed_seconds = measure_seconds(kernel.run_checked, "%wad say go\n%wad wait")
            kernel.run_checked("%wad new")
            print(f"{name:24} {elapsed_seconds:5.2f} s, {peak[0] - before:+4.0f} MB", flush=True)
