"""Reading the named values that may be secrets: the environment, `.env` files and dicts."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from dotenv.parser import parse_stream

from wad_magic.redaction.names import classify_name

_DOTENV_FILE_NAMES = (".env", ".envrc", ".env.local", ".env.development", ".env.production")
_MAX_DICT_SIZE = 100  # A larger dict holds data, not settings.


def read_environment_settings(directory: str) -> list[tuple[str, str]]:
    """Return `(name, value)` pairs from the environment and the `.env` files in `directory`."""
    names = filter(_may_hold_secret, list(os.environ))
    settings = [(name, os.environ.get(name, "")) for name in names]
    for file_name in _DOTENV_FILE_NAMES:
        path = f"{directory}/{file_name}"
        with suppress(OSError):  # Most of these files do not exist.
            change_time_ns = os.stat(path).st_ctime_ns  # noqa: PTH116 (faster than pathlib)
            settings += _read_dotenv_file(path, change_time_ns)
    return settings


def iterate_dict_items(values: Iterable[Any], max_depth: int) -> Iterator[tuple[Any, Any]]:
    """Yield the items of each small dict in `values`, and of nested dicts up to `max_depth`."""
    for value in values:
        if max_depth and type(value) in (dict, frozendict) and len(value) <= _MAX_DICT_SIZE:
            settings = value.copy()  # A cell may be modifying it on another thread.
            yield from settings.items()
            yield from iterate_dict_items(settings.values(), max_depth - 1)


@lru_cache(maxsize=1000)
def _may_hold_secret(variable_name: str) -> bool:
    if classify_name(variable_name):
        return True
    return variable_name.upper().endswith(("URL", "URI", "DSN"))


@lru_cache(maxsize=32)
def _read_dotenv_file(path: str, _change_time_ns: int) -> list[tuple[str, str]]:
    """Return the `(name, value)` pairs in `path`. `_change_time_ns` is only a cache key."""
    if not Path(path).is_file():
        return []
    with Path(path).open(encoding="utf-8-sig", errors="replace") as file:
        return [(line.key, line.value) for line in parse_stream(file) if line.key and line.value]
