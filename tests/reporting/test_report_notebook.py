"""The report notebook: its content, its replay, and when it is written."""

from pathlib import Path

import nbformat
import pytest
from IPython.core.error import UsageError

import wad_magic
from tests.support.reports import run_all_cells
from tests.support.waiting import wait_until
from wad_magic.testing import bash, call, error, python, say

UNSAFE_MARKUP = "<script>alert(1)</script>\n\n![x](http://example.invalid/x.png) <img src=x>"
EXPECTED_SUMMARY_FRAGMENTS = (
    "The &lt;b&gt;task",
    "its deadline",
    "0:01:05",
    "2, after turn 1",
    "maximize x",
    "true (",
)


def read_file_contents(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def build_three_turn_script(working_directory):
    """Return a script whose first turn is the best and whose second turn is rolled back."""
    return [
        say(f"**Plan** {UNSAFE_MARKUP}")
        + python("import matplotlib.pyplot as plt\nx = 2\nplt.plot([x]); plt.savefig('p.png')"),
        error(529, retry_after=65),
        python("d = rows[0]; raise ValueError('no')") + call("read", file_path="p.png"),
        bash("cd scratch; A=1")
        + bash(f"rm -f results.csv; echo $A >> {working_directory}/made.txt"),
        call("write", file_path="feat.py", content="v = 2\n"),
        say("Finished."),
        python("x = 0; d = 0"),
        say("Worse."),
        python(
            "import os; print(d * x, open('feat.py').read().split()[-1], os.listdir('scratch'))"
        ),
        say("It is 42.\n\nI checked it *twice*."),
    ]


@pytest.mark.slow
def test_report_opens_with_a_summary_and_replays_in_a_copy(wad, server, working_directory):
    (working_directory / "scratch").mkdir()
    for name in ("results.csv", "scratch/results.csv", "feat.py"):
        (working_directory / name).write_text("v = 1\n")
    wad.shell.run_cell("x = 1; rows = [20]")
    server.script += build_three_turn_script(working_directory)
    status = wad.run_to_completion("4m --maximize x --check true --keep-best The <b>task</b>")

    report = nbformat.read(status.report, 4)
    nbformat.validate(report)
    for expected in EXPECTED_SUMMARY_FRAGMENTS:
        assert expected in report.cells[0].source
    assert report.cells[1].attachments
    assert "<em>twice</em>" in report.cells[2].source
    markdown = "".join(cell.source for cell in report.cells[2:] if cell.cell_type == "markdown")
    assert "<strong>Plan</strong>" in markdown
    assert "<script" not in markdown
    assert "<img" not in markdown
    assert "were idle" in markdown
    assert "What the agent looked at" in markdown
    assert "made.txt" in markdown
    assert "-v = 1\\n+v = 2" in Path(status.report).read_text()

    contents_before_replay = read_file_contents(working_directory)
    _, plot_cell, *_, last_cell = run_all_cells(status.report, working_directory)
    assert any("image/png" in output.get("data", {}) for output in plot_cell.outputs)
    assert last_cell.outputs[0].text == "40 2 []\n"
    assert read_file_contents(working_directory) == contents_before_replay


def test_stopping_a_run_updates_its_report(wad, server, working_directory):
    server.script += [bash("true"), bash("sleep 600")]
    wad("1h task")
    wait_until(lambda: len(server.requests) == 2)
    wad("report")
    wad("off")
    assert wad("wait")
    [report_path] = working_directory.glob("wad-report-*")
    assert "Stopped." in report_path.read_text()
    assert wad_magic.status().report == str(report_path)


def test_report_command_overwrites_no_user_file_and_sends_no_request(
    wad, server, working_directory
):
    wad.run_to_completion("1s task")
    wad.reload_extension()
    server.requests.clear()
    (working_directory / "my notes.ipynb").write_text("mine")
    with pytest.raises(UsageError, match="exists already"):
        wad("report 'my notes'")
    with pytest.raises(UsageError, match="Cannot write"):
        wad("report no/where")
    with Path(wad_magic.status().report).open("a") as report_file:
        report_file.write(" ")
    wad("report")
    assert len(list(working_directory.glob("wad-report-*.ipynb"))) == 2
    assert (working_directory / "my notes.ipynb").read_text() == "mine"
    assert not server.requests
