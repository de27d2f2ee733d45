"""The imports and the random state of the process, which are saved as two pseudo-variables."""

import importlib
import random
import site
import sys
from collections.abc import Mapping
from contextlib import suppress
from types import LazyImportType, ModuleType
from typing import Any

from wad_magic.util.loggers import get_logger

IMPORTS_NAME = "<imports>"
RANDOM_STATE_NAME = "<random state>"
PSEUDO_VARIABLE_NAMES = (IMPORTS_NAME, RANDOM_STATE_NAME)
_STATE_SETTER_BY_MODULE = {
    "random": "setstate",
    "numpy.random": "set_state",
    "torch": "set_rng_state",
}
_logger = get_logger(__name__)


def resolve_lazy_imports(namespace: dict[str, Any], attempted_imports: set[object]) -> None:
    """Resolve the lazy imports in `namespace` that are not in `attempted_imports`, and add them.

    A pending import cannot be saved, and would count as a change by whoever used it first.
    """
    for name, value in namespace.copy().items():
        if type(value) is LazyImportType and value not in attempted_imports:
            attempted_imports.add(value)
            try:
                eval(name, namespace)
            except Exception, SystemExit:
                _logger.debug("Could not resolve the lazy import %s", name, exc_info=True)


def capture_process_state(variables: Mapping[str, Any]) -> dict[str, object]:
    """Return the pseudo-variables for a namespace that has `variables`."""
    submodules = _list_submodules(variables)
    random_states = _capture_random_states()
    return {IMPORTS_NAME: (_list_custom_paths(), submodules), RANDOM_STATE_NAME: random_states}


def restore_process_state(name: str, state: Any) -> None:
    """Apply `state`, the value of the pseudo-variable `name`, to this process."""
    if name == IMPORTS_NAME:
        paths, modules = state
        sys.path += [path for path in paths if path not in sys.path]
        for module in modules:
            try:
                importlib.import_module(module)
            except Exception, SystemExit:
                _logger.debug("Could not import %s", module, exc_info=True)
    else:
        for module, random_state in state.items():
            set_state = getattr(importlib.import_module(module), _STATE_SETTER_BY_MODULE[module])
            set_state(random_state)


def _list_submodules(variables: Mapping[str, Any]) -> list[str]:
    """Return the public submodules of the modules among `variables` that have been imported.

    `import xml.dom` binds only `xml`, and importing `xml` again does not import `xml.dom`.
    """
    prefixes = tuple(
        f"{name}."
        for name, value in variables.items()
        if type(value) is ModuleType and value.__name__ == name
    )
    modules = {*sys.modules, *sys.lazy_modules}
    return sorted(name for name in modules if name.startswith(prefixes) and "._" not in name)


def _capture_random_states() -> dict[str, object]:
    states: dict[str, object] = {"random": random.getstate()}
    # Either library may be absent, or imported only in part.
    with suppress(KeyError, AttributeError):
        states["numpy.random"] = sys.modules["numpy.random"].get_state(legacy=False)
    with suppress(KeyError, AttributeError):
        states["torch"] = sys.modules["torch"].get_rng_state()
    return states


def _list_custom_paths() -> list[str]:
    """Return `sys.path` without this interpreter's directories, which would break another one."""
    library_prefix = f"{sys.base_prefix}/{sys.platlibdir}/python"
    prefixes = (library_prefix, *site.getsitepackages(), site.getusersitepackages())
    return [path for path in sys.path if not str(path).startswith(prefixes)]
