"""A Python job runs on a copy of the namespace and returns selected variables to the kernel."""

import pytest

from tests.support.tool_calls import join_sent_text, run_user_cell
from wad_magic.testing import call, python

pytestmark = pytest.mark.slow

NAMESPACE_CELL = """\
import numpy as np, matplotlib.pyplot as plt
rate = 3
data = np.arange(4)
lazy = iter(n for n in ())
class Model:
    def fit(self):
        self.total = int(data.sum()) * rate
        return self
class Unloadable:
    def __reduce__(self): return int, ('never loaded',)
unloadable = Unloadable()"""
FIT_AND_PLOT = """\
model = Model().fit()
data[:] = 0
plt.plot([1])
plt.show()
model.total"""
DEFINE_FUNCTION_AND_PLOT_TWICE = """\
POWER = 2
W = 3
f = lambda: W ** POWER
import matplotlib.pyplot as plt
for n in (1, 2):
    plt.bar(n, n)
    plt.show()
    plt.close()"""


def start_job(source, *returned_names, **arguments):
    return python(source, background=True, returns=list(returned_names), **arguments)


def wait_for_job(job_id):
    return call("jobs", action="wait", id=job_id)


def test_job_returns_variables_and_reports_each_kind_of_failure(wad, server):
    wad.shell.run_cell(NAMESPACE_CELL)
    server.script += [
        start_job(FIT_AND_PLOT, "model"),
        wait_for_job(1),
        start_job("rate = 4", "rate") + python("rate = 5") + wait_for_job(2),
        start_job("half = 1; next(lazy)", "half", "data") + wait_for_job(3),
        start_job("import ctypes; ctypes.string_at(0)") + wait_for_job(4),
        start_job("import os; os.kill(os.getpid(), 9)") + wait_for_job(5),
        start_job("while True: pass", timeout_s=0.2) + wait_for_job(6),
    ]
    assert wad.run_to_completion("say task").reason == "Answered."
    results = [request.results[-1] for request in list(server.requests)[2:]]
    fitted, conflicting, failed, crashed, killed, timed_out = results
    namespace = wad.shell.user_ns

    assert "\n18\nmodel is in the kernel." in fitted
    assert fitted.endswith("[image]")
    assert type(namespace["model"]) is namespace["Model"]
    assert namespace["data"].sum() == 6

    assert namespace["rate"] == 5
    assert namespace["rate_job2"] == 4
    assert "changed meanwhile" in conflicting

    assert "next(lazy)" in failed
    assert "lazy could not be copied" in failed
    assert namespace["half_job3"] == 1
    assert "data_job3" not in namespace

    assert "Segmentation" in crashed
    assert "want of memory" in killed
    assert "timed out" in timed_out
    assert "<job_result>" not in join_sent_text(server)
    wad("undo 0")
    assert "model" not in namespace


def test_returned_function_gets_missing_globals_and_conflicts_are_reported(wad, server):
    wad.shell.run_cell("POWER = 1")
    server.script += [start_job(DEFINE_FUNCTION_AND_PLOT_TWICE, "f"), wait_for_job(1)]
    wad.run_to_completion("say task")
    [result] = server.requests[2].results
    assert wad.shell.user_ns["f"]() == 3
    assert "its own POWER" in result
    assert result.count("[image]") == 2


@pytest.mark.parametrize(
    "class_header",
    ["import attrs\n@attrs.define\nclass C:", "import pydantic\nclass C(pydantic.BaseModel):"],
    ids=["attrs", "pydantic"],
)
def test_returned_object_is_an_instance_of_the_notebooks_class(wad, server, class_header):
    run_user_cell(wad, f"{class_header}\n  a: int = 1")
    server.script += [start_job("v = C()", "v"), call("jobs", action="wait")]
    wad.run_to_completion("say task")
    assert run_user_cell(wad, "type(v) is C")
    assert run_user_cell(wad, "v == C()")


def test_job_resolves_the_submodule_of_a_lazy_import(kernel, server):
    source = "print(xml.dom.minidom.parseString('<tag/>').firstChild.tagName * 2)"
    server.script += [python(source, background=True), call("jobs", action="wait")]
    kernel.run_checked("lazy import xml.dom.minidom")
    kernel.run_checked("%wad say task\n%wad wait")
    assert "tagtag" in str([request.results for request in server.requests])
