"""Jobs beside the kernel: the user's cells, parallel fits, and the start on a large namespace."""

import re
import statistics
import time

from benchmarks.support import measure_seconds, start_kernel
from benchmarks.variables import DILL_DUMP_CODE, IMPORT_DILL, WORKLOAD
from tests.support.waiting import wait_until
from wad_magic.testing import ScriptedServer, call, python, say

FIT_TEMPLATE = "model{} = RandomForestClassifier(trees, n_jobs=1).fit(X, y)"
SETUP_CODE = """
import numpy as np, time
from sklearn.ensemble import RandomForestClassifier
X = np.random.default_rng(0).random((20_000, 40)); y = X[:, 0] + X[:, 1] ** 2 > X[:, 2]
start_time = time.time()
RandomForestClassifier(20).fit(X, y)
trees = int(200 / (time.time() - start_time))
"""
DILL_LOAD_CODE = (
    "subprocess.run([sys.executable, '-c', 'import dill; dill.load_module(\"../session.pkl\")'])"
)


def measure_cell_p95(kernel):
    return statistics.quantiles(
        [measure_seconds(kernel.run_checked, "1") for _ in range(300)], n=20
    )[-1]


def measure_cells_beside_job():
    """In rounds, since a shared machine's speed drifts by more than is being measured."""
    ratios = []
    with ScriptedServer() as server, start_kernel(server.environment) as kernel:
        kernel.run_checked(SETUP_CODE)
        for _ in range(7):
            idle_p95 = measure_cell_p95(kernel)
            server.script += [
                python(f"while True: {FIT_TEMPLATE.format('')}", background=True),
                say("On."),
            ]
            kernel.run_checked("%wad 1 task")
            wait_until(lambda: "Waiting for 1 job" in kernel.run_checked("%wad status"))
            time.sleep(3)
            ratios.append(measure_cell_p95(kernel) / idle_p95)
            kernel.run_checked("%wad off\n%wad wait")
    spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
    print(f"p95 is {statistics.median(ratios):.2f} x an idle kernel's ({spread})")


def measure_parallel_fits():
    elapsed_seconds = {}
    with ScriptedServer() as server, start_kernel(server.environment) as kernel:
        kernel.run_checked(f"{SETUP_CODE}\n%wad say Import the SDK\n%wad wait")
        for location in ("jobs", "kernel"):
            job_options = [{"background": True, "returns": [f"model{n}"]} for n in range(8)]
            server.script += [
                python(FIT_TEMPLATE.format(n), **job_options[n] if location == "jobs" else {})
                for n in range(8)
            ]
            start_time = time.time()
            kernel.collect_result(kernel.send_cell("%wad say task\n%wad wait"), timeout=300)
            elapsed_seconds[location] = time.time() - start_time
            assert (
                kernel.evaluate_expression(
                    "[globals().pop(f'model{n}').n_classes_ for n in range(8)]"
                )
                == [2] * 8
            )
    print(
        f"{elapsed_seconds['jobs']:.1f} s as jobs,",
        f"{elapsed_seconds['kernel']:.1f} s in the kernel:",
        end=" ",
    )
    print(f"{elapsed_seconds['kernel'] / elapsed_seconds['jobs']:.2f} x sooner")


def measure_job_start():
    with ScriptedServer() as server, start_kernel(server.environment) as kernel:
        kernel.run_checked(WORKLOAD.format(shrink=1))
        dill_seconds = measure_seconds(
            kernel.run_checked,
            f"{IMPORT_DILL}import subprocess, sys; {DILL_DUMP_CODE}; {DILL_LOAD_CODE}",
        )
        for names in ("y", "X, y", "df, X, y, clf, words"):
            code = f"{names}; import time, psutil\n"
            code += "print(time.time(), psutil.Process().memory_info().rss)"
            server.requests.clear()
            server.script += [python(code, background=True), call("jobs", action="wait")]
            kernel.run_checked("%wad say task\n%wad wait")
            start_timestamp, memory = re.search(
                r"\n([\d.]+) (\d+)", server.requests[2].results[0]
            ).groups()
            elapsed_seconds = float(start_timestamp) - server.requests[0].at
            print(
                f"{names}: {elapsed_seconds:.2f} s, {elapsed_seconds / dill_seconds:.2f} x dill's",
                f"{dill_seconds:.1f} s,",
                f"{int(memory) / 1e6:.0f} MB",
            )
