"""Restored objects keep their behaviour, their classes and their shared references."""

from importlib.util import find_spec
from typing import NamedTuple

import pytest
from IPython.core.error import UsageError

import wad_magic
from tests.support.tool_calls import build_turns, run_python_turns, run_user_cell
from wad_magic.testing import python

pytestmark = pytest.mark.slow

CREATE_OBJECTS = """
import dataclasses, enum, functools, random, xml.dom.minidom
import numpy as np, pandas as pd, scipy.sparse
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
X = np.arange(40_000.0).reshape(-1, 4)
top = X[:10]
stride = X[::2, 1]
timestamps = np.arange(20_000).astype('datetime64[s]')
sparse = scipy.sparse.eye(20_000).tocsr()
scaler = StandardScaler()
pipe = make_pipeline(scaler, Ridge()).fit(X, X[:, 0])
df = alias = pd.DataFrame({'a': [1, 2], 'b': ['x', 'y']})
part = df[['a']]
tags = {'a', 'b', 'c'}
factor = 2
def scale(x): return x * factor
class Colour(enum.Enum): RED = 1
@dataclasses.dataclass
class Base:
    colour: Colour
    def size(self): return factor
class Derived(Base):
    def size(self): return super().size() + 1
@functools.cache
def double(x): return 2 * x
def create_counter():
    count = 0
    def increment():
        nonlocal count
        count += 1
    return increment, lambda: count
increment, get_count = create_counter()
instance = Derived(Colour.RED)
rng = np.random.default_rng(0)
random.seed(1)
np.random.seed(2)
"""
MUTATE_OBJECTS = """
X += 1
scaler.mean_ *= 0
del df['b']
timestamps[9] = 0
sparse *= 2
instance.colour = None
rng.random(), random.random(), np.random.rand()
def scale(x): return 0
increment()
double = functools.cache(scale)
"""
ASSERT_INITIAL_BEHAVIOUR = """
factor = 10
X[0, 1] = -1
assert pipe[0] is scaler
assert pipe.predict(X[1:2]).round() == [4]
assert df is alias
assert list(df) == ['a', 'b']
assert top[0, 1] == -1
assert stride[0] == -1
assert timestamps[9] == np.datetime64(9, 's')
assert sparse.sum() == 20_000
assert scale(1) == 10
assert instance.size() == 11
assert isinstance(instance, Derived)
assert isinstance(instance, Base)
assert instance.colour is Colour.RED
assert instance == Derived(Colour.RED)
assert xml.dom.minidom.parseString('<a/>')
assert rng.random() == np.random.default_rng(0).random()
assert random.random() == random.Random(1).random()
assert double(2) == 4
assert increment() is None
assert get_count() == 1
assert np.random.rand() == np.random.RandomState(2).rand()
"""
DATACLASS_HEADER = "from dataclasses import dataclass\n@dataclass\nclass v:\n"
# Each pair is a definition of `v` and an expression that is true of it.
DEFINITIONS = [
    ("def v(x: Undefined, y=1): return x + y", "v(1) == 2"),
    (f"{DATACLASS_HEADER}  a: int\n  next: v | None = None", "v(2).a == 2"),
    ("class v:\n  a: int", "v.__annotations__ == {'a': int}"),
    ("from typing import TypedDict\nclass v(TypedDict):\n  a: int", "v.__annotations__['a']"),
    ("class v[T]:\n  def f(self, x: T) -> T: return x", "v[int]().f(1) == 1"),
    ("import pydantic\nclass v(pydantic.BaseModel):\n  a: int", "not setattr(v(a=1), 'a', 2)"),
    ("type v = list[int]", "v.__value__ == list[int]"),
    ("from typing import NewType; v = NewType('v', int)", "v.__supertype__ is int"),
    ("M = sentinel('M'); v = [M]\nclass H:\n  m = M", "v[0] is M is H.m"),
    ("v = frozendict(a=[1])", "v['a'] == [1]"),
    ("lazy import colorsys as v", "v.rgb_to_hsv(0, 0, 0) == (0, 0, 0)"),
]


class LibraryCase(NamedTuple):
    """Python source that creates a library's objects, mutates them, and asserts the first state."""

    setup: str
    mutation: str
    assertions: str


TORCH_SETUP = """\
import copy, torch
class Net(torch.nn.Linear):
    def forward(self, x): return super().forward(x) * k
k = 1
net = Net(200, 200)
optimizer = torch.optim.Adam(net.parameters())
x = torch.ones(200)
def run_step():
    optimizer.zero_grad()
    net(x).sum().backward()
    optimizer.step()
    return net(x).sum().item()
run_step()
row = net.weight.data[0]
net_copy, optimizer_copy = copy.deepcopy((net, optimizer))
optimizer_copy.zero_grad()
net_copy(x).sum().backward()
optimizer_copy.step()
expected = net_copy(x).sum().item()"""
LIBRARY_CASES = {
    "polars": LibraryCase(
        setup=(
            "import polars as pl\n"
            "table = pl.DataFrame({'a': np.arange(99_999), 'b': ['x'] * 99_999})"
        ),
        mutation="table[0, 'a'] = 5; table.drop_in_place('b')",
        assertions=(
            "assert table.schema == {'a': pl.Int64, 'b': pl.String}\n"
            "assert table['a'].sum() == sum(range(99_999))"
        ),
    ),
    "lightgbm": LibraryCase(
        setup=(
            "import lightgbm\n"
            "X = np.random.rand(200, 3)\n"
            "model = lightgbm.LGBMRegressor(verbose=-1)\n"
            "expected = model.fit(X, X[:, 0]).predict(X)\n"
            "booster = model.booster_"
        ),
        mutation="model.fit(X, -X[:, 1]); del booster",
        assertions="assert (model.predict(X) == expected).all()\nassert booster is model.booster_",
    ),
    "torch": LibraryCase(
        setup=TORCH_SETUP,
        mutation="run_step(); run_step()",
        assertions=(
            "assert run_step() == expected\n"
            "assert isinstance(net, Net)\n"
            "assert row.equal(net.weight[0])"
        ),
    ),
}


def test_restored_objects_behave_like_the_originals(wad, server):
    run_user_cell(wad, CREATE_OBJECTS)
    run_python_turns(wad, server, MUTATE_OBJECTS, "class Derived: pass")
    assert "cannot" not in wad("undo 0")
    wad.run_to_completion("say Nothing has changed since")
    assert "restored" not in wad("undo 0")
    run_user_cell(wad, ASSERT_INITIAL_BEHAVIOUR)


def test_objects_restored_in_a_new_kernel_behave_like_the_originals(kernel, server):
    server.script.append(python(MUTATE_OBJECTS + "clf = 'agent'"))
    kernel.run_checked(CREATE_OBJECTS + "clf = 'mine'")
    kernel.run_checked("%wad say task\n%wad wait")
    kernel.restart()
    kernel.run_checked("%load_ext wad_magic\n%wad undo 0\n" + ASSERT_INITIAL_BEHAVIOUR)
    kernel.restart()
    # The assignments stand for the notebook's cells after Restart and Run All.
    kernel.run_checked("%load_ext wad_magic\nclf = 'mine'; new = 1\n%wad undo 1")
    assert kernel.evaluate_expression("clf") == "agent"
    assert kernel.evaluate_expression("new") == 1
    assert kernel.evaluate_expression("scale(1)") == 0


def test_undo_by_name_restores_aliases_but_not_copy_on_write_views(wad, server):
    run_user_cell(wad, CREATE_OBJECTS)
    run_python_turns(wad, server, "df['a'] += 1; part['a'] += 5; instance.colour = None")
    run_user_cell(wad, "user_instance = Derived(None)")
    wad("undo 0 df instance")
    assert run_user_cell(wad, "df is alias") is True
    assert run_user_cell(wad, "df.a[0]") == 1
    assert run_user_cell(wad, "part.a[0]") == 6
    assert run_user_cell(wad, "type(user_instance) is Derived")
    assert run_user_cell(wad, "type(instance) is Derived")
    assert run_user_cell(wad, "instance.colour is Colour.RED")


def test_undo_restores_the_identity_of_a_redefined_class(wad, server):
    run_user_cell(wad, "class Model: size = 1\nmodel = Model()")
    run_python_turns(wad, server, "class Model: size = 2")
    wad("undo 0")
    assert run_user_cell(wad, "isinstance(model, Model)")


def test_shared_reference_survives_a_user_change_and_a_restart(kernel):
    kernel.run_checked("weights = [0]; optimiser = {'of': weights, 'rate': 1}")
    kernel.run_checked("%wad say task\n%wad wait")
    kernel.run_checked("optimiser['rate'] = 2\n%wad undo 0")
    kernel.restart()
    kernel.run_checked("%load_ext wad_magic\n%wad undo 0")
    assert kernel.evaluate_expression("optimiser['of'] is weights") is True
    assert kernel.evaluate_expression("optimiser['rate']") == 2


def test_load_returns_a_checkpoint_without_changing_the_namespace(wad, server):
    run_user_cell(wad, CREATE_OBJECTS)
    worse_turn = MUTATE_OBJECTS + "s = 0\nclass Derived(Base): pass\nnew = Derived(None)"
    run_python_turns(wad, server, "s = 1", worse_turn, options="--maximize s")
    namespace_before = dict(wad.shell.user_ns)
    loaded = wad_magic.load("best")
    assert loaded["s"] == 1
    assert loaded["pipe"][0] is loaded["scaler"]
    assert "new" not in loaded
    assert loaded["instance"].size() == 3
    assert isinstance(loaded["instance"], namespace_before["Base"])

    assert wad.shell.user_ns.keys() == namespace_before.keys()
    for name, value in namespace_before.items():
        assert wad.shell.user_ns[name] is value, name
    assert run_user_cell(wad, "factor = 7; new.size()") == 7
    assert "s" not in wad_magic.load(0)
    with pytest.raises(UsageError, match="no turn 99"):
        wad_magic.load(99)
    with pytest.raises(UsageError, match="number of a turn"):
        wad_magic.load(-1)


@pytest.mark.parametrize(("definition", "invariant"), DEFINITIONS)
def test_definition_is_unchanged_by_use_and_is_restored(wad, server, definition, invariant):
    run_user_cell(wad, definition)
    assert "cannot be saved" not in run_python_turns(wad, server, invariant, "v = 0")
    assert "v:" not in wad("diff 1")
    assert "v:" in wad("diff 2")
    wad("undo 0")
    assert run_user_cell(wad, invariant)


@pytest.mark.parametrize("library", LIBRARY_CASES)
def test_library_objects_are_restored_in_the_same_and_a_new_kernel(start_kernel, server, library):
    if not find_spec(library):
        pytest.skip(f"{library} is not installed")
    case = LIBRARY_CASES[library]
    kernel = start_kernel()
    server.script += build_turns(python(case.mutation), python("pass"))
    two_turns = "%wad say task\n%wad wait\n%wad say task\n%wad wait"
    run_output = kernel.run_checked(f"import numpy as np\n{case.setup}\n{two_turns}")
    assert "cannot be saved" not in run_output
    assert kernel.run_checked("%wad diff 2") == "No file changed.\n"
    assert "Variables" in kernel.run_checked("%wad diff 1")
    kernel.run_checked(f"%wad undo 0\n{case.assertions}")
    kernel.restart()
    kernel.run_checked(f"%load_ext wad_magic\n%wad undo 0\n{case.assertions}")
