"""Storage of variables: unsavable values, time and space limits, and corrupt or unsafe data."""

import re
import tracemalloc

import pytest
from IPython.core.error import UsageError

import wad_magic
from tests.support.tool_calls import run_python_turns, run_user_cell
from wad_magic.testing import python

pytestmark = pytest.mark.slow

CHUNK_GLOB = "*/variables/pieces/*"
CREATE_UNSAVABLE_VALUES = """\
import sqlite3, tempfile, matplotlib.pyplot as plt, numpy as np
db = sqlite3.connect(':memory:')
numbers = (n for n in range(3))
figure = plt.figure()
log = open('log', 'w')
log.write('kept')
log.flush()
small = [1]
huge = np.random.rand(400_000)
both = [small, huge]
broken = [small, db]
api_key = 'hunter2-hunter2'
config = {'k': api_key}
table = np.array([api_key] * 9999)
password = 'hunter' + '2!'
login = [password]
urls = ['pg://me:hunter2' + '@host/db']
scratch = {'in': tempfile.TemporaryDirectory()}"""
UNSAVABLE_NAMES = (
    "db",
    "numbers",
    "figure",
    "log",
    "huge",
    "both",
    "broken",
    "api_key",
    "login",
    "scratch",
)
CREATE_LARGE_ARRAYS = """\
import numpy as np, pandas as pd
df = pd.DataFrame(np.ones((20_000, 10))).add_prefix('c')
X = np.random.rand(6_000_000)
half = X[::2]
timestamps = X.astype('datetime64[s]')"""
SLOW_CLASS_TEMPLATE = """\
import time
class Slow:
    def __reduce__(self):
        time.sleep({seconds})
        return int, ()"""


def measure_stored_bytes(state_home):
    return sum(path.stat().st_size for path in state_home.glob(CHUNK_GLOB))


def test_unsavable_variables_are_reported_and_left_intact(
    wad, server, working_directory, state_home
):
    run_user_cell(wad, CREATE_UNSAVABLE_VALUES)
    wad.settings.checkpoint_store_mb = 2
    run_output = run_python_turns(wad, server, "small.append(2); db = None; scratch[1] = 2")
    for name in UNSAVABLE_NAMES:
        assert f" {name} (" in run_output
    assert re.search(r"cannot be rolled back: api_key.*both \(is too large.*db \(", wad("undo 0"))
    assert run_user_cell(wad, "small") == [1]
    assert run_user_cell(wad, "next(numbers)") == 0
    assert run_user_cell(wad, "len(plt.get_fignums())") == 1
    assert (working_directory / "log").read_text() == "kept"
    stored_bytes = b"".join(path.read_bytes() for path in state_home.glob("*/variables/*/*"))
    assert b"hunter2" not in stored_bytes.replace(b"\0", b"")  # NumPy stores text as UTF-32.
    assert run_user_cell(wad, "import os; os.listdir(scratch['in'].name)") == []
    run_user_cell(wad, "plt.close(); scratch['in'].cleanup()")


def test_pickling_timeout_excludes_only_the_variable_that_hangs(wad, server):
    run_user_cell(wad, SLOW_CLASS_TEMPLATE.format(seconds=600))
    run_user_cell(wad, "lazy = Slow(); x = 1")
    assert "lazy (takes too long to save)" in run_python_turns(wad, server, "x = 2")
    wad("undo 0")
    assert run_user_cell(wad, "x") == 1


def test_unchanged_data_is_stored_once_and_not_copied_in_memory(wad, server, state_home):
    run_user_cell(wad, CREATE_LARGE_ARRAYS)
    run_python_turns(wad, server, "pass")
    initial_bytes = measure_stored_bytes(state_home)
    tracemalloc.start()
    try:
        run_python_turns(wad, server, "X[5] = 0", "y = 1")
        _, peak_memory_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    added_bytes = measure_stored_bytes(state_home) - initial_bytes
    assert 48e6 < initial_bytes < 100e6
    assert 0 < added_bytes < 5e6
    assert peak_memory_bytes < 15e6


def test_slow_snapshots_are_skipped_except_for_the_best_turn(wad, server):
    run_user_cell(wad, SLOW_CLASS_TEMPLATE.format(seconds=0.4))
    run_user_cell(wad, "slow = Slow(); s = 0")
    assignments = [f"s = {score}" for score in (-1, -2, -3, -4, -5, -6, 9, -8)]
    run_python_turns(wad, server, *assignments, options="--maximize s")
    assert "variables not saved" in wad("turns").splitlines()[6]
    assert wad_magic.load("best")["s"] == 9
    assert "not rolled back. They were skipped" in wad("undo 6")


def test_corrupt_chunk_is_reported_and_affects_only_its_variable(wad, server, state_home):
    run_user_cell(wad, "a = 'first text'; b = 'second text'")
    run_python_turns(wad, server, "a = b = 0")
    [chunk_path] = [path for path in state_home.glob(CHUNK_GLOB) if b"first" in path.read_bytes()]
    chunk_path.write_bytes(chunk_path.read_bytes().replace(b"first", b"worst"))
    assert f"{chunk_path} is damaged" in wad("undo 0")
    assert run_user_cell(wad, "a") == 0
    assert run_user_cell(wad, "b") == "second text"


def test_world_writable_store_is_not_loaded(wad, server, state_home):
    run_user_cell(wad, "a = 1")
    run_python_turns(wad, server, "a = 2")
    next(state_home.glob("*/variables/pieces")).chmod(0o777)
    assert "another user could write" in wad("undo 0")
    assert run_user_cell(wad, "a") == 2
    with pytest.raises(UsageError, match="another user"):
        wad_magic.load(0)


def test_garbage_collection_keeps_a_user_version_that_is_in_no_checkpoint(wad, server):
    # The agent's array (208 MB) exceeds the threshold at which unreferenced chunks are dropped.
    run_python_turns(wad, server, "pass")
    run_user_cell(wad, "import numpy as np; mine = np.random.rand(1_000_000); total = mine.sum()")
    server.script.append(python("mine = np.random.rand(26_000_000)"))
    wad.run_to_completion("say More")
    wad("undo 0")
    assert run_user_cell(wad, "mine.sum() == total")


def test_lazy_import_that_exits_is_tried_once_and_reported(
    wad, server, working_directory, monkeypatch
):
    monkeypatch.syspath_prepend(working_directory)
    (working_directory / "script.py").write_text(
        "with open('ran', 'a') as f: f.write('.')\nraise SystemExit"
    )
    run_user_cell(wad, "lazy import script")
    run_output = run_python_turns(wad, server, "a = 1", "a = 2")
    assert "script (is or holds a lazy import that fails)" in run_output
    assert (working_directory / "ran").read_text() == "."


def test_bytecode_from_another_python_version_is_reported_and_not_loaded(wad, server, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("importlib.util.MAGIC_NUMBER", b"\xa7\r\r\n")
        run_user_cell(wad, "def f(): return 1\ndata = [1]")
        run_python_turns(wad, server, "f = data = None")
    assert "f (it holds code from another version of Python" in wad("undo 0")
    assert wad.shell.user_ns["f"] is None
    assert wad.shell.user_ns["data"] == [1]
