"""Write a sample in the checkout's format: a state directory with variables, and its outputs.

    .ci/uv run python -m tests.samples.write_sample format-3.tar.gz

For an older format, first copy tests/samples and tests/support into a checkout that writes it.
"""

import json
import shutil
import sys

from tests.samples.common import (
    EVALUATION_OPTIONS,
    PLOT_CODE,
    SAMPLE_WORKING_DIRECTORY,
    copy_directories,
    describe_files,
    reset_sample_root,
    start_sample_kernel,
    write_archive,
)
from wad_magic.testing import bash, call, python, say

SETUP_CODE = """
import numpy as np, pandas as pd
grid = np.arange(20_000); df = pd.DataFrame({'a': [1, 2], 'b': ['x', 'y']}); both = [df, {1: 2}]
"""
VARIABLES_EXPRESSION = (
    "[int(grid.sum()), df.to_dict('list'), both[0] is df, globals().get('fitted')]"
)
TURNS_EXPRESSION = "__import__('json').dumps(__import__('wad_magic').turns(), default=str)"


def execute_run(kernel, server):
    """Execute a run that changes files and variables, starts a job and proposes cells."""
    server.script += [
        python(f"grid[0] = 7; df.pop('b'); {PLOT_CODE}") + bash("echo 9 > score; rm link"),
        say("Nine."),
        python("fitted = int(grid[0])", background=True, returns=["fitted"]),
        call("jobs", action="wait") + bash("echo 0 > kept; echo 3 > score"),
        call("propose", cells=["grid[0] = 7"], **{"try": False}),
        say("Three."),
        bash("touch last") + say("Enough.\n\n" + "x" * 40_000),
    ]
    kernel.run_checked(
        f"%wad 1h --budget 0.15 --protect kept {EVALUATION_OPTIONS} The sample task\n%wad wait"
    )
    kernel.run_checked("%wad off")
    server.default = say("It was nine.")
    kernel.run_checked("%wad say What was the best?\n%wad wait")


def main(archive_path):
    reset_sample_root()
    (SAMPLE_WORKING_DIRECTORY / "kept").write_text("mine\n")
    with start_sample_kernel() as (kernel, server):
        kernel.run_checked(f"{SETUP_CODE}\n%wad rule add Keep it short")
        execute_run(kernel, server)
        outputs = {
            "status": vars(kernel.get_status()),
            "request": server.requests[-1].body,
            "turns": json.loads(kernel.evaluate_expression(TURNS_EXPRESSION)),
            "undo": {},
            "variables": {},
        }
        copy_directories(ignore=shutil.ignore_patterns("wad-report*"))
        for target in ("0", "2", "best"):
            kernel.run_checked(f"%wad undo {target}")
            outputs["undo"][target] = describe_files(SAMPLE_WORKING_DIRECTORY)
            outputs["variables"][target] = kernel.evaluate_expression(VARIABLES_EXPRESSION)
    write_archive(archive_path, outputs)


if __name__ == "__main__":
    main(sys.argv[1])
