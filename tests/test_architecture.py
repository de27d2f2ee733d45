"""The rules in docs/architecture.md that a reader cannot verify at a glance."""

import ast
import importlib.util
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import wad_magic

PACKAGE_ROOT = Path(wad_magic.__file__).parent
LAYERS = [
    "errors",
    "settings",
    "util",
    "redaction",
    "journal",
    "descriptions",
    "processes",
    "attribution",
    "storage",
    "files",
    "variables",
    "sandbox",
    "patches",
    "environment",
    "model",
    "checkpoints",
    "jobs",
    "evaluation",
    "tools",
    "reporting",
    "agent",
    "kernel",
    "replay",
    "session",
    "ui",
    "__init__",
]
NOTEBOOK_LIBRARIES = {"IPython", "ipykernel", "ipywidgets", "anywidget"}


def get_module_name(path):
    parts = path.relative_to(PACKAGE_ROOT.parent).with_suffix("").parts
    return ".".join(parts).removesuffix(".__init__")


MODULE_PATHS = {get_module_name(path): path for path in PACKAGE_ROOT.rglob("*.py")}


def get_layer(module):
    return module.split(".")[1] if "." in module else "__init__"


def list_imports(source, package):
    """Yield the module of each import in `source`, wherever it stands and however it is written."""
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Import():
                yield from (alias.name for alias in node.names)
            case ast.ImportFrom():
                base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                for alias in node.names:
                    submodule = f"{base}.{alias.name}"
                    yield submodule if submodule in MODULE_PATHS else base
            case ast.Call(function, [ast.Constant(str(name)), *_]):
                if ast.unparse(function).endswith(("import_module", "__import__")):
                    yield name


@pytest.fixture(scope="module")
def import_graph():
    graph = {}
    for module, path in MODULE_PATHS.items():
        package = get_module_name(path.with_name("__init__.py"))
        graph[module] = set(list_imports(path.read_text(), package))
    return graph


@pytest.mark.parametrize(
    "source",
    [
        "import wad_magic.session",
        "lazy import wad_magic.session as session",
        "from wad_magic import session",
        "lazy from wad_magic import session",
        "from .. import session",
        "def load():\n    from wad_magic import session",
        "if TYPE_CHECKING:\n    from wad_magic import session",
        "importlib.import_module('wad_magic.session')",
        "__import__('wad_magic.session')",
    ],
)
def test_every_form_of_import_is_found(source):
    assert list(list_imports(source, "wad_magic.util")) == ["wad_magic.session"]


def test_every_module_is_in_a_layer():
    assert {get_layer(module) for module in MODULE_PATHS} == {*LAYERS, "testing"}


def test_no_module_imports_a_higher_layer(import_graph):
    violations = []
    for module, imports in import_graph.items():
        layer = get_layer(module)
        allowed = ["testing"] if layer == "testing" else LAYERS[: LAYERS.index(layer) + 1]
        for name in imports:
            if name.partition(".")[0] == "wad_magic" and get_layer(name) not in allowed:
                violations.append(f"{module} imports {name}")
    assert violations == []


def test_imports_have_no_cycle(import_graph):
    ordered_modules = set(TopologicalSorter(import_graph).static_order())  # A cycle raises.
    assert ordered_modules >= MODULE_PATHS.keys()


def test_layers_below_the_kernel_import_no_notebook_library(import_graph):
    lower_layers = set(LAYERS[: LAYERS.index("kernel")]) - {"patches"}
    violations = [
        f"{module} imports {name}"
        for module, imports in import_graph.items()
        for name in imports
        if get_layer(module) in lower_layers and name.partition(".")[0] in NOTEBOOK_LIBRARIES
    ]
    assert violations == []


def test_only_the_patches_package_wraps_functions(import_graph):
    importers = [name for name in import_graph if "wad_magic.patches.wrapper" in import_graph[name]]
    assert {get_layer(name) for name in importers} == {"patches"}


def test_every_module_and_class_has_a_docstring():
    undocumented = [
        f"{module} {getattr(node, 'name', '')}"
        for module, path in MODULE_PATHS.items()
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Module | ast.ClassDef) and not ast.get_docstring(node)
    ]
    assert undocumented == []
