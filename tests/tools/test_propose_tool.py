"""The `propose` tool, which replays cells from the initial state, and `%wad cells`."""

import re

from wad_magic.testing import bash, call, python


def test_proposed_cells_that_miss_the_best_score_are_flagged(kernel, server):
    server.script += [
        python("x = 5"),
        call("propose", cells=["y = 5"]),
        call("jobs", action="wait"),
    ]
    kernel.run_checked("x = 1\n%wad say --maximize x task\n%wad wait")
    assert "scored 1, which is NOT the best turn's 5" in kernel.run_checked("%wad cells")


def test_proposed_cells_run_from_the_initial_state_and_are_inserted(
    kernel, server, working_directory
):
    (working_directory / "data").write_text("20")
    cells = [f"x += int(open('{working_directory}/data').read()); open('out', 'w')", "helper", "x"]
    server.script += [
        python("x = helper = 99") + bash("echo 7 > data"),
        call("propose", cells=cells[:1]),
        call("jobs", action="wait"),
        call("propose", cells=cells),
    ]
    kernel.run_checked("x = 1\n%wad say --maximize x task\n%wad wait")
    assert "The score is 21" in server.requests[3].results[0]
    assert not (working_directory / "out").exists()
    kernel.run_checked("%wad cells")
    [payload] = kernel.reply["payload"]
    cell_headers = re.findall(r"# %% (.*)", payload["text"])
    assert [header.split()[0] for header in cell_headers] == ["Tried:", "Tried", "Not"]
    assert not payload["replace"]
    assert kernel.evaluate_expression("x") == 99
    assert "<table>" in kernel.run_cell("%wad turns").displays[0]["text/html"]
