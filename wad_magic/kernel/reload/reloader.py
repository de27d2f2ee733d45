"""Reloading the imported modules of the working directory when their source files change."""

import importlib.util
import sys
import threading
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import psutil
lazy from IPython.extensions.autoreload import superreload

from wad_magic.kernel.reload import redefinition
from wad_magic.kernel.reload.import_graph import FromImport, compute_reload_order, find_cell_imports
from wad_magic.kernel.reload.source_files import (
    STALE_SIGNATURE,
    SourceSignature,
    find_source_path,
    has_changed_since_import,
    read_source_signature,
)
from wad_magic.patches.autoreload import patch_autoreload
from wad_magic.util.loggers import get_logger
from wad_magic.util.text import get_first_line

_IMPORT_SYSTEM_ATTRIBUTES = ("__spec__", "__file__", "__package__", "__path__")
_MAX_ERROR_LENGTH = 200
_MISSING = sentinel("_MISSING")
_logger = get_logger(__name__)


class _Source(NamedTuple):
    """A module's source file, and its signature when the module was last executed."""

    path: str
    signature: SourceSignature


class ModuleReloader:
    """Tracks the source files of modules, reloads them, and updates the user's namespace."""

    def __init__(self, namespace: dict[str, Any], on_reload: Callable[[], None]) -> None:
        """`on_reload` is called before each reload of one or more modules."""
        self._namespace = namespace
        self._on_reload = on_reload
        self._lock = threading.Lock()
        self._directory = ""
        self._scanned_names: set[str] = set()
        self._last_scan_time = psutil.Process().create_time()
        self._sources: dict[str, _Source] = {}
        self._cell_imports: set[FromImport] = set()
        self._old_objects: dict[Any, Any] = {}  # The state of `superreload`.

    def record_imports(self, source: str) -> None:
        """Record the `from` imports of the cell `source`, whose names a reload binds again."""
        if "import" in source:
            # A new set, because another thread may be iterating over the current one.
            self._cell_imports = self._cell_imports | set(find_cell_imports(source))

    def scan_modules(self, directory: str, after_cells: bool = False) -> None:
        """Start to track the newly imported modules in `directory`.

        Call this soon after an import, so that a later edit can be told from an earlier one. If
        the order is unknown, the module counts as stale, unless the scan is `after_cells`.
        """
        with self._lock:
            if directory != self._directory:
                self._directory = directory
                self._scanned_names = set()
                self._sources = {}
            modules = sys.modules.copy()
            scan_time = time.time()
            for name in modules.keys() - self._scanned_names:
                if path := find_source_path(modules[name], directory):
                    self._track_module(name, path, is_stale_by_default=not after_cells)
            self._scanned_names = set(modules)
            self._last_scan_time = scan_time
            self._sources = {
                name: source for name, source in self._sources.items() if name in modules
            }

    def reload_changed_modules(
        self, directory: str, forced_paths: Collection[Path] = ()
    ) -> dict[str, str]:
        """Reload the changed modules, those in `forced_paths`, and their dependents.

        Return the error of each by its name, or "" for success. Call this on the main thread.
        """
        self.scan_modules(directory)
        sources = dict(self._sources)
        forced_path_texts = set(map(str, forced_paths))
        changed_names = {
            name
            for name, (path, signature) in sources.items()
            if path in forced_path_texts or signature != read_source_signature(path)
        }
        if changed_names:
            importlib.invalidate_caches()
            self._on_reload()
        paths = {name: source.path for name, source in sources.items()}
        reload_order = compute_reload_order(changed_names, paths)
        return {name: self._try_reload(name, paths[name]) for name in reload_order}

    def _track_module(self, name: str, path: str, is_stale_by_default: bool) -> None:
        if has_changed_since_import(path, self._last_scan_time, default=is_stale_by_default):
            self._sources[name] = _Source(path, STALE_SIGNATURE)
        else:
            self._sources[name] = _Source(path, read_source_signature(path))

    def _try_reload(self, name: str, path: str) -> str:
        """Reload the module `name`, and return its error or "". It stays stale unless it loads."""
        signature = read_source_signature(path)
        self._sources[name] = _Source(path, STALE_SIGNATURE)
        try:
            self._reload_module(name, path)
        except (Exception, SystemExit) as error:
            _logger.debug("Could not reload the module %s", name, exc_info=True)
            return get_first_line(f"{type(error).__name__}: {error}", _MAX_ERROR_LENGTH)
        self._sources[name] = _Source(path, signature)
        return ""

    def _reload_module(self, name: str, path: str) -> None:
        # The bytecode cache records whole seconds, so it could appear valid for the new source.
        with suppress(OSError):
            Path(importlib.util.cache_from_source(path)).unlink()
        if not Path(path).exists():
            del sys.modules[name]
            return
        code = redefinition.compile_for_reload(Path(path).read_bytes(), path)
        module = sys.modules[name]
        old_globals = dict(vars(module))
        execute_module = partial(_execute_module, name, code, old_globals)
        with patch_autoreload():
            superreload(module, execute_module, self._old_objects)
        self._rebind_imported_names(name, old_globals, vars(module))

    def _rebind_imported_names(
        self, module_name: str, old_globals: dict[str, Any], new_globals: dict[str, Any]
    ) -> None:
        """Update the variables that were imported from `module_name` and not assigned since."""
        bindings = {
            (name, alias) for module, name, alias in self._cell_imports if module == module_name
        }
        if ("*", "*") in bindings:
            bindings |= {(name, name) for name in old_globals if not name.startswith("_")}
        # A function or a class is recognized by identity, however it reached the namespace.
        names_by_id = {
            id(value): name
            for name, value in old_globals.items()
            if isinstance(value, type | FunctionType)
        }
        variables = self._namespace.copy()
        for alias, value in variables.items():
            if id(value) in names_by_id:
                bindings.add((names_by_id[id(value)], alias))
        for name, alias in bindings:
            is_still_defined = name in old_globals and name in new_globals
            if is_still_defined and variables.get(alias, _MISSING) is old_globals[name]:
                self._namespace[alias] = new_globals[name]


def _execute_module(
    module_name: str, code: CodeType, old_globals: dict[str, Any], module: ModuleType
) -> ModuleType:
    """Execute `code` in `module`, whose globals `superreload` has cleared, and return `module`."""

    def merge_definition(name: str, new_value: object) -> object:
        return redefinition.merge_definition(old_globals.get(name), new_value)

    module_globals = vars(module)
    for name, value in old_globals.items():
        is_submodule = sys.modules.get(f"{module_name}.{name}", _MISSING) is value
        if is_submodule or name in _IMPORT_SYSTEM_ATTRIBUTES:
            module_globals[name] = value
    module_globals[redefinition.MERGE_FUNCTION_NAME] = merge_definition
    try:
        exec(code, module_globals)
    except BaseException:  # `superreload` restores them after an error, but not after a timeout.
        module_globals.update(old_globals)
        raise
    finally:
        del module_globals[redefinition.MERGE_FUNCTION_NAME]
    return module
