"""Every example notebook, executed against a scripted model with its runs cut to seconds."""

import re

import nbformat
import pytest

from tests.support.environment import REPOSITORY_ROOT
from tests.support.reports import execute_notebook
from wad_magic.testing import call, python, say

NOTEBOOK_DIRECTORY = REPOSITORY_ROOT / "notebooks"


def read_example(name):
    return nbformat.read(NOTEBOOK_DIRECTORY / f"{name}.ipynb", 4)


def format_output(output):
    return output.get("text") or f"{output.get('data', {}).get('text/plain')}\n"


@pytest.fixture
def execute_example(working_directory, environment):
    """Return a function that executes the notebook `name` and returns the text of its outputs.

    It appends `extra_cells`, and replaces each duration in minutes with `run_seconds`.
    """

    def execute_example(name, extra_cells=(), run_seconds=12):
        notebook = read_example(name)
        for cell in notebook.cells:
            cell.source = re.sub(r"%wad \d+m", f"%wad {run_seconds}s", cell.source)
        notebook.cells += map(nbformat.v4.new_code_cell, extra_cells)
        execute_notebook(notebook, working_directory, environment)
        outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
        return "".join(map(format_output, outputs))

    return execute_example


def test_each_notebook_has_a_test():
    for path in NOTEBOOK_DIRECTORY.glob("*.ipynb"):
        assert any(name.startswith(f"test_{path.stem}_notebook_") for name in globals()), path


def test_quickstart_notebook_gives_the_agent_its_data(execute_example, server):
    server.script.append(python("print(df.shape)"))
    output = execute_example("quickstart", extra_cells=["%wad wait"], run_seconds=4)
    assert "of $1.00" in output
    assert server.requests[1].results == ["(442, 11)"]


def test_api_key_cell_prompts_again_when_rerun(monkeypatch):
    source = read_example("quickstart").cells[1].source
    typed_keys = iter(["typo", "dummy"])
    environment = {}
    monkeypatch.setattr("getpass.getpass", lambda _: next(typed_keys))
    monkeypatch.setattr("os.environ", environment)
    exec(f"{source}\n{source}", {})
    assert environment == {"ANTHROPIC_API_KEY": "dummy"}


def test_tour_notebook_runs_without_an_api_key(execute_example, environment, working_directory):
    del environment["ANTHROPIC_API_KEY"]
    del environment["ANTHROPIC_BASE_URL"]
    output = execute_example("tour")
    assert "HTTP 529" in output
    assert "── Compacted" in output
    assert "display.Image" in output
    assert "Restored: notes.md" in output
    assert "Wrote " in output
    assert "df: 14 → 13 columns" in output
    assert "The column is back: True" in output
    assert (working_directory / "tour-work/notes.md").read_text().startswith("My own notes")


def test_improve_a_model_notebook_keeps_the_best_model(execute_example, server):
    svc_code = "from sklearn.svm import SVC\nclf = SVC()"
    server.script += [
        python(svc_code) + call("propose", cells=[svc_code], **{"try": False}),
        say("SVC"),
        python("clf = DecisionTreeClassifier()"),
        say("A deeper tree"),
    ]
    output = execute_example("improve_a_model")
    assert re.search(r"SVC .*DecisionTreeClassifier → SVC, score 0.9\d+ ± .*best", output)
    assert re.search(r"A deeper tree .*rolled back", output)
    assert "The code is below" in output
    assert re.search(r"started with: 0.\d+\nThe best model: SVC\(\) 0.9[89]", output)


def test_many_engines_notebook_selects_the_best_engine(execute_example, server, working_directory):
    code = (
        "from sklearn import ensemble, linear_model\nopen('model.py', 'w').write(family)\n"
        "trees = ensemble.ExtraTreesClassifier(30, random_state=0)\n"
        "clf = trees if 'tree' in family else linear_model.Perceptron()"
    )

    def build_reply(request):
        is_first_request = len(request.body["messages"]) == 1
        return python(code) if is_first_request else say("Done.")

    server.default = build_reply
    assert re.search(r"Best: 0.9\d+, in .*engine-1", execute_example("many_engines"))
    model_paths = sorted(working_directory.glob("engines-work/*/model.py"))
    assert [path.read_text() for path in model_paths] == ["linear models", "tree ensembles"]
