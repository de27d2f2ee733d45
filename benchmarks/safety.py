"""What the sandbox, attribution, redaction and `recall` cost."""

import shlex
import statistics
from collections import defaultdict
from itertools import pairwise, product

from benchmarks.kernel import time_in_kernel
from benchmarks.scale import append_steps
from benchmarks.support import measure_seconds, start_kernel
from tests.support.environment import REPOSITORY_ROOT
from wad_magic.journal.event_store import EventStore
from wad_magic.redaction import Redactor
from wad_magic.testing import ScriptedServer, bash, call, python
from wad_magic.util.clock import Clock

AGENT_WORKLOADS = {
    "start a process": "import subprocess; subprocess.run(['true']);",
    "write 1,000 files": "for n in range(1000): open('../file', 'w').close()",
}
USER_WORKLOADS = {
    "deepcopy": "copy.deepcopy(rows);",
    "DataFrame": "pd.DataFrame(rows).groupby('a').sum();",
}


def list_gaps(server):
    return [after.at - before.at for before, after in pairwise(server.requests)]


def measure_sandbox():
    for is_on in (False, True):
        script = [python(f"{code}  # {n}") for code in AGENT_WORKLOADS.values() for n in range(9)]
        with ScriptedServer(script) as server, start_kernel(server.environment) as kernel:
            kernel.run_checked(f"%config Wad.sandbox = {is_on}\n%wad say task\n%wad wait")
            times = {
                n: statistics.median(list_gaps(server)[9 * i :][:9])
                for i, n in enumerate(AGENT_WORKLOADS)
            }
            kernel.run_checked(
                "import copy, pandas as pd; rows = [{'a': n, 'b': [n]} for n in range(50_000)]"
            )
            for name, code in USER_WORKLOADS.items():
                times[f"the user's {name}"] = min(time_in_kernel(kernel, code) for _ in range(5))
            print(
                f"sandbox {is_on}:", ", ".join(f"{n} {1000 * t:.0f} ms" for n, t in times.items())
            )


FILE_COUNT = 2000
FILE_OPERATIONS = {
    "create": "open(f'{d}/{n}', 'w').close()",
    "overwrite": "open(f'{d}/{n}', 'w').close()",
    "read": "open(f'{d}/{n}').close()",
    "rename": "os.rename(f'{d}/{n}', f'{d}/{n}.old')",
    "delete": "os.remove(f'{d}/{n}.old')",
}
TIMING_TEMPLATE = """import os, time
d = {directory!r}; os.makedirs(d, exist_ok=True); start_time = time.perf_counter()
for n in range({count}): {statement}
print(time.perf_counter() - start_time)"""


def measure_attribution():
    print(f"Microseconds for each of {FILE_COUNT:,} files, without and with the recorder")
    runners = {"process": lambda code: bash(f"python -c {shlex.quote(code)}"), "kernel": python}
    times = defaultdict(list)
    for is_recorded in (False, True):
        cases = list(product(runners, FILE_OPERATIONS))
        codes = (
            TIMING_TEMPLATE.format(
                directory=runner, count=FILE_COUNT, statement=FILE_OPERATIONS[operation]
            )
            for runner, operation in cases
        )
        script = [runners[case[0]](code) for case, code in zip(cases, codes, strict=True)]
        with ScriptedServer(script) as server, start_kernel(server.environment) as kernel:
            kernel.run_checked(
                f"%config Wad.record_writes = {is_recorded}\n%wad say task\n%wad wait"
            )
        for case, request in zip(cases, list(server.requests)[1:], strict=True):
            times[case].append(1e6 * float(request.results[0]) / FILE_COUNT)
    for (runner, operation), (without, recorded) in times.items():
        print(f"{runner:8}{operation:10}{without:6.0f}{recorded:6.0f} ({recorded - without:+.0f})")


def measure_redaction():
    texts = {
        "source code": "".join(
            path.read_text() for path in REPOSITORY_ROOT.glob("wad_magic/**/*.py")
        ),
        "a secret on each line": "password=correct-horse-9 token: abc\n",
    }
    for name, text in texts.items():
        elapsed_seconds = {
            size_mb: measure_seconds(Redactor(), text * (size_mb * 10**6 // len(text)))
            for size_mb in (20, 200)
        }
        print(
            f"{name}:",
            ", ".join(f"{size_mb} MB in {time:.1f} s" for size_mb, time in elapsed_seconds.items()),
        )


def measure_recall():
    patterns = ("f\\(4242\\)", "words", "accuracy|auc \\d+")
    script = [call("recall", pattern=pattern) for pattern in patterns]
    with ScriptedServer(script) as server, start_kernel(server.environment) as kernel:
        kernel.run_checked("%wad rules")
        kernel.restart()
        [state_directory] = kernel.working_directory.parent.glob("home/state/*")
        append_steps(EventStore(state_directory, Clock()), 5000, kernel.working_directory)
        kernel.run_checked("%load_ext wad_magic\n%wad off\n%wad new\n%wad say task\n%wad wait")
        print(
            ", ".join(
                f"{pattern}: {elapsed_seconds:.2f} s"
                for pattern, elapsed_seconds in zip(patterns, list_gaps(server), strict=True)
            )
        )
