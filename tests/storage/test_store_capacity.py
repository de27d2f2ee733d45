"""The size of the chunk store: eviction, deduplication and large files."""

import os
import subprocess
import tracemalloc

import pytest
from IPython.core.error import UsageError

from tests.support.undo import measure_store_bytes, read_files, run_shell
from wad_magic.storage.chunk_store import ChunkStore
from wad_magic.testing import bash, python, say

pytestmark = pytest.mark.slow


def compute_checksums(directory):
    return subprocess.check_output(["cksum", "book.ipynb", "data.csv"], cwd=directory)


def test_eviction_keeps_the_initial_best_and_latest_checkpoints(
    wad, server, working_directory, state_home
):
    wad.settings.checkpoint_store_mb = 2
    model = working_directory / "model.bin"
    initial_content = os.urandom(300_000)
    model.write_bytes(initial_content)
    for turn in range(1, 22):
        write_files = bash(f"yes {turn} | head -c 300000 > model.bin; echo {turn} > code.py")
        server.script += [write_files + python(f"score = -abs({turn} - 5)"), say("Done.")]
    wad.run_to_completion("1s --maximize score task")
    assert measure_store_bytes(state_home) < 2e6
    assert "Not protected" not in wad("status")

    files_before = read_files(working_directory)
    with pytest.raises(UsageError, match=r"no copy of model.bin.*%wad undo 8 code.py"):
        wad("undo 8")
    assert read_files(working_directory) == files_before
    for checkpoint, expected_turn in [("best", "5"), ("21", "21"), ("best", "5")]:
        wad(f"undo {checkpoint}")
        assert model.read_text().split()[0] == expected_turn

    for turn in range(30, 40):
        server.script += [bash(f"yes {turn} | head -c 300000 > model.bin"), say("Done.")]
    wad.run_to_completion("1s The next night")
    wad("undo 0 --runs-ago 1")
    assert model.read_bytes() == initial_content


def test_a_file_that_exceeds_the_capacity_is_reported_immediately(wad, server, working_directory):
    wad.settings.checkpoint_store_mb = 1
    (working_directory / "data.csv").write_bytes(os.urandom(2_000_000))
    (working_directory / "grows").write_text("small")
    server.script.append(bash("rm data.csv; head -c 3000000 /dev/urandom > grows; touch code.py"))

    start_output = wad("say task")
    assert "Not protected by undo" in start_output
    assert "data.csv" in start_output
    assert "unreadable): grows" in wad("wait")

    diff = wad("diff")
    assert "data.csv (deleted by the agent, 2.0 MB, no copy" in diff
    assert "grows (changed by the agent, 5 bytes → 3.0 MB, no copy" in diff

    undo_output = wad("undo 0")
    assert "as they were" not in undo_output
    assert "in the way: data.csv, grows" in undo_output
    assert list(read_files(working_directory)) == ["grows"]


def test_a_large_file_is_stored_in_chunks_and_never_loaded_whole(
    wad, run_turns, working_directory, state_home
):
    run_shell("seq 14000000 > data.csv; echo {} > book.ipynb", working_directory)
    file_bytes = (working_directory / "data.csv").stat().st_size
    expected_checksums = compute_checksums(working_directory)
    tracemalloc.start()
    try:
        run_turns("sed -i '1i header' data.csv", "mkdir nb; mv book.ipynb nb; mv data.csv data.old")
        assert "data.csv (changed by the agent, 114.9 MB → 114.9 MB" in wad("diff 1")
        assert "as they were before the run" in wad("undo 0")
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()

    assert peak_bytes < file_bytes / 2
    assert compute_checksums(working_directory) == expected_checksums
    assert measure_store_bytes(state_home) < file_bytes + 10e6


def test_large_versions_that_no_checkpoint_references_are_evicted(wad, server, state_home):
    # The total of 240 MB exceeds the 200 MB of growth that triggers a sweep.
    server.script += [bash(f"head -c 30000000 /dev/urandom > model # {n}") for n in range(8)]
    wad.run_to_completion("say task")
    assert measure_store_bytes(state_home) < 35e6


def test_equal_chunks_that_are_written_concurrently_are_counted_once(tmp_path):
    store = ChunkStore(tmp_path / "pieces")
    store.write_chunks_in_parallel([bytes([index // 4]) * 1_000_000 for index in range(80)])
    assert store.used_bytes == 20_000_000
    assert sum(store.read_chunk_sizes().values()) == 20_000_000
