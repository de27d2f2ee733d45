"""Finding the variables and files that the score and the check read, by static analysis."""

import ast
import dis
import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

from wad_magic.environment.protocol import KernelEnvironment
from wad_magic.journal.event_store import EventStore
from wad_magic.journal.events import RunOptions

_MODEL_METHOD_NAMES = ("fit", "predict", "forward")
_PYTEST_PATHS = ("tests", "test", "conftest.py")
_GLOBAL_LOAD_OPCODES = ("LOAD_NAME", "LOAD_GLOBAL")
_CALLABLE_TYPE_SUFFIXES = ("function", "method", "func")
_MAX_PATH_LENGTH = 300


@dataclass
class EvaluationDependencies:
    """What the score and the check refer to. A name that is computed at run time is missed."""

    variables: list[str] = field(default_factory=list)
    models: list[str] = field(default_factory=list)  # Variables that the agent is meant to change.
    files: list[str] = field(default_factory=list)  # Relative to the working directory.

    @classmethod
    def from_options(
        cls, options: RunOptions, namespace: Mapping[str, Any], directory: str
    ) -> EvaluationDependencies:
        """Find the variables in `namespace` and the paths in `directory` that `options` name."""
        dependencies = cls()
        candidates = re.findall(r"[\w./-]+", options.check)
        if "pytest" in candidates:
            candidates += _PYTEST_PATHS
        score_strings, modules = dependencies._scan_score(options.score, namespace)
        candidates += score_strings
        for module in modules:
            module_file = str(vars(module).get("__file__") or "")
            if _find_local_path(directory, module_file):
                candidates += [module_file, *_read_string_constants(module_file)]
        paths = (_find_local_path(directory, candidate) for candidate in candidates)
        dependencies.files = list(dict.fromkeys(filter(None, paths)))
        return dependencies

    def _scan_score(
        self, score: str, namespace: Mapping[str, Any]
    ) -> tuple[list[str], list[ModuleType]]:
        """Add the variables that `score` reads, directly or through the notebook's functions.

        Returns the strings that may be paths, and the modules that the code uses.
        """
        code_objects = [compile(ast.parse(f"(\n{score or 0}\n)"), "", "exec")]
        strings: list[str] = []
        modules: dict[str, ModuleType] = {}
        visited_names: set[str] = set()
        for code in code_objects:  # The loop appends to the list, for a breadth-first traversal.
            strings += _filter_short_strings(code.co_consts)
            code_objects += [inner for inner in code.co_consts if isinstance(inner, CodeType)]
            for name in _list_global_names(code):
                if name not in namespace or name in visited_names:
                    continue
                visited_names.add(name)
                value = namespace[name]
                if isinstance(value, str | Path):
                    strings.append(str(value)[:_MAX_PATH_LENGTH])
                if module := _find_module(value):
                    modules[module.__name__] = module
                elif any(hasattr(type(value), method) for method in _MODEL_METHOD_NAMES):
                    self.models.append(name)
                else:
                    self.variables.append(name)
                    code_objects += _list_notebook_code(value)
        return strings, list(modules.values())


def find_input_names(
    event_store: EventStore, environment: KernelEnvironment, options: RunOptions
) -> set[str]:
    """Return the paths and variables that the score and the check of `options` read."""
    dependencies = EvaluationDependencies.from_options(
        options, environment.get_variables(), event_store.run.working_directory
    )
    return {*dependencies.files, *dependencies.variables, *dependencies.models}


def _list_global_names(code: CodeType) -> Iterator[str]:
    for instruction in dis.get_instructions(code):
        if instruction.opname in _GLOBAL_LOAD_OPCODES:
            yield instruction.argval


def _list_notebook_code(value: object) -> list[CodeType]:
    """Return the code of `value` if it is a function, and of its methods from the notebook."""
    value_class = value if isinstance(value, type) else type(value)
    members = [value]
    for base in value_class.__mro__:
        if base.__module__ == "__main__":
            members += vars(base).values()
    return [member.__code__ for member in members if isinstance(member, FunctionType)]


def _find_module(value: object) -> ModuleType | None:
    """Return `value` if it is a module, or its module if it is an imported class or function."""
    if isinstance(value, ModuleType):
        return value
    if not (isinstance(value, type) or type(value).__name__.endswith(_CALLABLE_TYPE_SUFFIXES)):
        return None
    module_name = getattr(value, "__module__", "__main__")
    return None if module_name == "__main__" else sys.modules.get(module_name)


def _read_string_constants(source_path: str) -> list[str]:
    try:
        tree = ast.parse(Path(source_path).read_bytes())
    except OSError, SyntaxError, ValueError:  # It is an extension module, or has a bad edit.
        return []
    constants = (node.value for node in ast.walk(tree) if isinstance(node, ast.Constant))
    return _filter_short_strings(constants)


def _filter_short_strings(values: Iterable[object]) -> list[str]:
    return [value for value in values if isinstance(value, str) and len(value) < _MAX_PATH_LENGTH]


def _find_local_path(directory: str, candidate: str) -> str:
    """Return `candidate` relative to `directory`.

    Returns "" unless it is an existing path below `directory` and outside installed packages.
    """
    path = Path(os.path.normpath(Path(directory, candidate)))
    is_local = path != Path(directory) and path.is_relative_to(directory)
    if is_local and "-packages/" not in candidate and os.path.lexists(path):
        return str(path.relative_to(directory))
    return ""
