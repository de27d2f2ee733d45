"""Finding the source file of an imported module, and detecting that it has changed."""

import importlib.util
import os
from pathlib import Path
from types import ModuleType

SourceSignature = tuple[int, int] | None
"""A file's modification time in nanoseconds and its size, or None if it is missing."""

STALE_SIGNATURE = (-1, -1)
"""Differs from the signature of every file, and so causes a reload."""

_STANDARD_LIBRARY_DIRECTORY = str(Path(os.__file__).parent)
_EXCLUDED_NAME_PREFIXES = ("__m", "wad_magic")  # The first covers `__main__` and `__mp_main__`.
_CLOCK_TOLERANCE_SECONDS = 0.02  # File times come from a coarser clock than `time.time`.
_PYC_SOURCE_SIZE_FIELD = slice(12, 16)


def find_source_path(module: object, directory: str) -> str:
    """Return the real path of the source of `module` if it is the user's code in `directory`.

    Otherwise return "".
    """
    if type(module) is not ModuleType:
        return ""
    path = vars(module).get("__file__")
    if not (isinstance(path, str) and path.endswith(".py")):
        return ""
    if "-packages/" in path or path.startswith(_STANDARD_LIBRARY_DIRECTORY):
        return ""
    if str(vars(module).get("__name__")).startswith(_EXCLUDED_NAME_PREFIXES):
        return ""
    real_path = os.path.realpath(path)
    return real_path if real_path.startswith(f"{directory}/") else ""


def read_source_signature(path: str) -> SourceSignature:
    try:
        stat = Path(path).stat()
    except OSError:
        return None
    return stat.st_mtime_ns, stat.st_size


def has_changed_since_import(path: str, imported_after: float, default: bool) -> bool:
    """Return whether `path` changed after an import that happened later than `imported_after`.

    For a recently changed file, the bytecode cache shows which version was imported. Without a
    cache, return `default`.
    """
    try:
        source_stat = Path(path).stat()
        if source_stat.st_ctime < imported_after - _CLOCK_TOLERANCE_SECONDS:
            return False
        cache_path = Path(importlib.util.cache_from_source(path))
        imported_size = int.from_bytes(cache_path.read_bytes()[_PYC_SOURCE_SIZE_FIELD], "little")
        is_cache_older = cache_path.stat().st_mtime_ns < source_stat.st_mtime_ns
    except OSError:
        return default
    return is_cache_older or imported_size != source_stat.st_size
