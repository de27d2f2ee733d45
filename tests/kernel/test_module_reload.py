"""The agent's Python and the score run the current source of the working directory's modules."""

import sys

import pytest

from tests.support.tool_calls import run_python_turns, run_user_cell
from wad_magic.testing import bash, python, say

pytestmark = pytest.mark.slow

FEATURE_MODULE = """\
LEVEL = 5
def quality(): return LEVEL / 10
class Model:
    def size(self): return 5"""
IMPORT_CELL = """\
import lab.use
from lab import quality
from lab.feat import LEVEL as level, Model
model = Model()
LEVEL = 5
held = [quality]"""
DEPENDENT_MODULE = """\
import cfg, enum
class Mode(enum.Enum):
    A = 1
def rate(rate=cfg.RATE): return rate
class Base(dict):
    def __len__(self): return super().__len__() + cfg.RATE"""
ANNOTATED_MODULE_TEMPLATE = """\
def f(x: Undefined): return {0}
class K:
    a{0}: int
    def m(self) -> AlsoUndefined: pass
UNSET = sentinel('UNSET')"""


@pytest.fixture
def imported_package(wad, working_directory, monkeypatch):
    """Create the package `lab`, and import its names into the shell in several forms."""
    package = working_directory / "lab"
    package.mkdir()
    (package / "__init__.py").write_text("from .feat import quality")
    (package / "feat.py").write_text(FEATURE_MODULE)
    (package / "use.py").write_text("from lab.feat import LEVEL\nDOUBLE = 2 * LEVEL")
    monkeypatch.syspath_prepend(working_directory)
    run_user_cell(wad, IMPORT_CELL)
    yield
    for name in ("lab", "lab.feat", "lab.use"):
        del sys.modules[name]


def test_module_edit_affects_the_score_and_the_next_call(wad, server, imported_package):
    server.script += [
        bash("sed -i s/5/9/ lab/feat.py"),
        say("Done."),
        bash("sed -i s/9/7/ lab/feat.py"),
        python("quality(), held[0](), level, lab.use.DOUBLE, model.size(), LEVEL"),
    ]
    status = wad.run_to_completion('1m --maximize "quality()" task')
    assert status.best_score == 0.9
    assert status.best_turn == 1
    assert server.requests[4].results[0].endswith("]\n(0.7, 0.7, 7, 14, 7, 5)")
    wad("undo best")
    assert wad.shell.user_ns["quality"]() == 0.9


def test_module_with_a_syntax_error_is_reported_and_not_scored(wad, server, imported_package):
    server.script += [bash("echo '(' >> lab/feat.py"), python("quality()")]
    wad.run_to_completion('1s --maximize "quality()" task')
    assert "old code runs: lab.feat (SyntaxError" in server.requests[2].results[0]
    assert "No score at the last try: An edited module cannot be loaded" in wad("status")


def test_unedited_module_keeps_its_state(wad, server, imported_package):
    run_user_cell(wad, "lab.feat.LEVEL = 1")
    server.script.append(python("quality()"))
    wad.run_to_completion("say task")
    assert server.requests[1].results == ["0.1"]


def test_reload_updates_existing_objects_and_pool_workers(kernel, server, working_directory):
    (working_directory / "cfg.py").write_text("RATE = 5")
    (working_directory / "kit.py").write_text(DEPENDENT_MODULE)
    kernel.run_checked("import joblib, kit, pickle\nclass Derived(kit.Base): pass")
    kernel.run_checked("held = [kit.rate, kit.Base, kit.Mode.A]\ninstance = Derived()")
    worker_expression = "joblib.Parallel(2)([joblib.delayed(kit.rate)()])[0]"
    kernel.run_checked(worker_expression)
    server.script.append(bash("echo 'RATE = 10' > cfg.py"))
    kernel.run_checked(f'%wad say --maximize "{worker_expression}" task\n%wad wait')
    assert kernel.get_status().best_score == 10
    assert kernel.evaluate_expression(worker_expression) == 10
    assert kernel.evaluate_expression("len(instance)") == 10
    assert kernel.evaluate_expression(
        "pickle.loads(pickle.dumps(held)) == [kit.rate, kit.Base, kit.Mode.A]"
    )
    assert kernel.evaluate_expression("isinstance(instance, kit.Base)")


def test_undo_reloads_the_modules_that_it_restores(wad, server, working_directory, monkeypatch):
    monkeypatch.syspath_prepend(working_directory)
    (working_directory / "feat.py").write_text("def quality(): return 1\n")
    run_user_cell(wad, "import feat\nfrom feat import quality")
    edit_and_reload = (
        "open('feat.py', 'w').write('def quality(): return 22\\n')\n"
        "import importlib\n"
        "importlib.reload(feat)\n"
        "from feat import quality"
    )
    run_python_turns(wad, server, edit_and_reload)
    assert run_user_cell(wad, "quality()") == 22
    assert "Modules reloaded: feat" in wad("undo 0")
    assert run_user_cell(wad, "quality()") == 1
    assert run_user_cell(wad, "quality is feat.quality") is True
    del sys.modules["feat"]


def test_module_with_unresolvable_annotations_is_reloaded(
    wad, server, working_directory, monkeypatch
):
    monkeypatch.syspath_prepend(working_directory)
    (working_directory / "typed.py").write_text(ANNOTATED_MODULE_TEMPLATE.format(1))
    run_user_cell(wad, "import typed\ntyped.K.__annotations__\nheld = [typed.UNSET]")
    edit = f"open('typed.py', 'w').write({ANNOTATED_MODULE_TEMPLATE.format(22)!r})"
    assert "Not reloaded" not in run_python_turns(wad, server, edit, "0")
    assert run_user_cell(wad, "typed.f(0)") == 22
    assert run_user_cell(wad, "typed.K.__annotations__") == {"a22": int}
    assert run_user_cell(wad, "held[0] is typed.UNSET")
    del sys.modules["typed"]
