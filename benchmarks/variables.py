"""Saving and loading the variables, beside dill, and beside Kishu if it is installed."""

from importlib.util import find_spec

from benchmarks.kernel import time_in_kernel
from benchmarks.support import (
    measure_megabytes,
    measure_seconds,
    start_kernel,
    track_peak_megabytes,
)
from tests.support.waiting import wait_until
from wad_magic.testing import ScriptedServer, python, say

WORKLOAD = """
import numpy as np, pandas as pd
from sklearn.ensemble import RandomForestClassifier
rng = np.random.default_rng(0)
df = pd.DataFrame(rng.random((2_000_000 // {shrink}, 20))).add_prefix("c")
df["city"] = np.array([f"city {{n}}" for n in range(1000)], object)[rng.integers(0, 1000, len(df))]
X = rng.random((500_000 // {shrink}, 40)); y = X[:, 0] > 0.5
clf = RandomForestClassifier(30, max_depth=8).fit(X[:2000], y[:2000])
words = {{f"word {{n}}": f"meaning {{n}}" for n in range(200_000 // {shrink})}}
"""
CHANGES = {
    "Assign a number": "n = 1",
    "Read a column": "df.c1.mean()",
    "Double one column": "df['c3'] = df['c3'] * 2",
    "Double one in place": "df.loc[:, 'c4'] *= 2",
    "Set one element": "X[5, 5] = 1",
    "Refit the forest": "clf.fit(X[2000:4000], y[2000:4000]);",
}
OTHER_NAMESPACES = {
    "A tenth of the workload": WORKLOAD.format(shrink=10),
    "The workload": WORKLOAD.format(shrink=1),
    "1,000 small variables": "globals().update({f'v{n}': [n] for n in range(1000)})",
    "10,000 small variables": "globals().update({f'v{n}': [n] for n in range(10_000)})",
    "A dict of a million strings": "d = {f'key {n}': f'value {n}' for n in range(10**6)}",
    "An object column of a million": (
        "import pandas as pd; df = pd.Series([f'row {n}' for n in range(10**6)], dtype='O')"
    ),
    "A list of 200,000 dicts": "rows = [{'id': n, 'text': f'row {n}'} for n in range(200_000)]",
}
# dill 0.4.1 reads an attribute that code objects no longer have.
IMPORT_DILL = """import dill, marshal, types
dill.register(types.CodeType)(lambda p, c: p.save_reduce(marshal.loads, (marshal.dumps(c),)));
"""
DILL_DUMP_CODE = "dill.dump_module('../session.pkl')"


def measure_stored_bytes(kernel):
    return sum(
        path.stat().st_size
        for path in kernel.working_directory.parent.glob("home/state/*/variables/*/*")
    )


def time_first_save(kernel, workload):
    """How much longer a start takes with the workload than without."""
    kernel.run_checked("%wad say Import the SDK\n%wad wait")
    empty = measure_seconds(kernel.run_checked, "%wad 1 task")
    kernel.run_checked(f"%wad off\n%wad turns\n{workload}")
    elapsed_seconds = measure_seconds(kernel.run_checked, "%wad 1 task") - empty
    kernel.run_checked("%wad off\n%wad turns")
    return elapsed_seconds


def time_save_after(kernel, server, change):
    """All the time from the end of the agent's call to the next turn, and the bytes added."""
    before = measure_stored_bytes(kernel)
    server.requests.clear()
    server.script += [python(f"{change}\nimport time; print(time.time())"), say("Done.")]
    kernel.run_checked("%wad 1 task")
    wait_until(lambda: len(server.requests) > 2, 300)
    elapsed_seconds = server.requests[2].at - float(server.requests[1].results[0].split()[-1])
    kernel.run_checked("%wad off\n%wad turns")
    return elapsed_seconds, (measure_stored_bytes(kernel) - before) / 1e6


def time_dill(workload):
    with start_kernel({}, load=False) as kernel:
        kernel.run_checked(IMPORT_DILL + workload)
        dump = min(time_in_kernel(kernel, DILL_DUMP_CODE) for _ in range(2))
        return dump, time_in_kernel(kernel, "dill.load_module('../session.pkl')")


def time_kishu():
    with start_kernel(
        {"TEST_NOTEBOOK_PATH": "k.ipynb", "ENV_KISHU_TEST_MODE": "true"}, load=False
    ) as kernel:
        kernel.run_checked(
            "import kishu, nbformat; nbformat.write(nbformat.v4.new_notebook(), 'k.ipynb')"
        )
        kernel.run_checked("kishu.init_kishu('k.ipynb')")
        kernel.run_checked(WORKLOAD.format(shrink=1))
        return {
            name: measure_seconds(kernel.run_checked, change) for name, change in CHANGES.items()
        }


def compare_with_peers():
    workload = WORKLOAD.format(shrink=1)
    (dump, load) = time_dill(workload)
    kishu = time_kishu() if find_spec("kishu") else {}
    print(f"dill: dump {dump:.2f} s, load {load:.2f} s. In brackets, ours as a ratio.")
    with ScriptedServer() as server, start_kernel(server.environment) as kernel:
        elapsed_seconds = time_first_save(kernel, workload)
        print(
            f"{'First save':22} {elapsed_seconds:.2f} s ({elapsed_seconds / dump:.2f}), "
            f"{measure_stored_bytes(kernel) / 1e6:.0f} MB"
        )
        for name, change in CHANGES.items():
            before = measure_megabytes(kernel.pid)
            with track_peak_megabytes(kernel.pid) as peak:
                elapsed_seconds, added = time_save_after(kernel, server, change)
            kishu_text = (
                f", Kishu {kishu[name]:.2f} s ({elapsed_seconds / kishu[name]:.2f})"
                if kishu
                else ""
            )
            memory = f"{peak[0] - before:+.0f} MB of memory"
            print(
                f"{name:22} {elapsed_seconds:.2f} s ({elapsed_seconds / dump:.2f}), "
                f"{added:.1f} MB, {memory}{kishu_text}"
            )
        for name, change in {"X": "X[6, 6] = 1", "df": "df['c5'] = 0"}.items():
            time_save_after(kernel, server, change)
            elapsed_seconds = measure_seconds(kernel.run_checked, "%wad undo 0")
            print(f"{'Undo of ' + name:22} {elapsed_seconds:.2f} s ({elapsed_seconds / load:.2f})")
        elapsed_seconds = time_in_kernel(kernel, "import wad_magic; dict(wad_magic.load(0));")
        print(f"{'Loading everything':22} {elapsed_seconds:.2f} s ({elapsed_seconds / load:.2f})")


def measure_other_namespaces():
    print(f"{'Seconds':32} first  later   dill")
    for name, workload in OTHER_NAMESPACES.items():
        dump, _ = time_dill(workload)
        with ScriptedServer() as server, start_kernel(server.environment) as kernel:
            first = time_first_save(kernel, workload)
            later, _ = time_save_after(kernel, server, "n = 1")
        print(f"{name:32} {first:5.2f}  {later:5.2f}  {dump:5.2f}", flush=True)
