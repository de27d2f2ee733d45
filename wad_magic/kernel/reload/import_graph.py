"""Finding what source code imports from other modules, and so the order of reloading."""

import ast
import importlib.util
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

_MAGIC_CALL_PATTERN = re.compile(r"run_(line|cell)_magic")
_PARSED_MODULE_NAME = "wad_magic_import_scan"  # The module that the parser's warnings come from.


class FromImport(NamedTuple):
    """One name of a statement `from module import name as alias`."""

    module: str
    name: str
    alias: str


def find_cell_imports(source: str) -> Iterator[FromImport]:
    """Yield the `from` imports of a transformed cell, including those inside `%time` and such."""
    tree = _parse_source(source)
    yield from _find_from_imports(tree, package="")
    if _MAGIC_CALL_PATTERN.search(source):  # The code of a magic is now a string argument.
        for node in ast.walk(tree):
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                yield from _find_from_imports(_parse_source(node.value), package="")


def compute_reload_order(changed_names: set[str], paths: dict[str, str]) -> list[str]:
    """Return the modules in `changed_names` and their dependents, each after its dependencies.

    `paths` holds the source path of each candidate module, by name.
    """
    if not changed_names:
        return []
    dependencies = {name: _read_dependencies(name, path) for name, path in paths.items()}
    stale_names = set(changed_names)
    while True:
        dependents = {name for name in dependencies if dependencies[name] & stale_names}
        if dependents <= stale_names:
            break
        stale_names |= dependents
    graph = {name: dependencies[name] & stale_names for name in stale_names}
    try:
        return list(TopologicalSorter(graph).static_order())
    except CycleError:  # `sys.modules` is in the order in which the imports finished.
        return [name for name in sys.modules.copy() if name in stale_names]


def _parse_source(source: str | bytes) -> ast.Module:
    """Parse `source` without warnings. Return an empty module if it is invalid."""
    # `catch_warnings` is not thread-safe, so this filter stays. It matches no other code, and
    # adding it again only moves it ahead of the filters that were added since.
    warnings.filterwarnings("ignore", module=_PARSED_MODULE_NAME)
    try:
        return ast.parse(source, module=_PARSED_MODULE_NAME)
    except SyntaxError, ValueError:
        return ast.Module([], [])


def _find_from_imports(tree: ast.AST, package: str) -> Iterator[FromImport]:
    for node in ast.walk(tree):
        if not isinstance(node, ast.ImportFrom):
            continue
        relative_name = "." * node.level + (node.module or "")
        with suppress(ImportError):  # A relative import may point outside `package`.
            module = importlib.util.resolve_name(relative_name, package)
            for alias in node.names:
                yield FromImport(module, alias.name, alias.asname or alias.name)


def _read_dependencies(name: str, path: str) -> set[str]:
    """Return the other modules whose values the module `name` copies when it is imported."""
    try:
        source = Path(path).read_bytes()
    except OSError:  # The file was deleted or is unreadable.
        return set()
    return _find_dependencies(_parse_source(source), vars(sys.modules[name])) - {name}


def _find_dependencies(tree: ast.Module, module_globals: dict[str, object]) -> set[str]:
    """Return the modules that `tree` reads with `from`, or as in `STEP = config.RATE * 2`."""
    package = str(module_globals.get("__package__") or "")
    dependencies = {
        module
        for module, name, _ in _find_from_imports(tree, package)
        if f"{module}.{name}" not in sys.modules  # A submodule is reloaded in place.
    }
    for node in _walk_import_time_nodes(tree):
        if isinstance(node, ast.Attribute):
            root_name, dot, submodule_path = ast.unparse(node.value).partition(".")
            root = module_globals.get(root_name)
            if type(root) is ModuleType:
                dependencies.add(f"{vars(root)['__name__']}{dot}{submodule_path}")
    return dependencies


def _walk_import_time_nodes(node: ast.AST) -> Iterator[ast.AST]:
    """Yield `node` and its descendants, except the bodies of functions."""
    yield node
    deferred_nodes = node.body if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) else []
    for child in ast.iter_child_nodes(node):
        if child not in deferred_nodes:
            yield from _walk_import_time_nodes(child)
