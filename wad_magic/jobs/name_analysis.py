"""Finding the global names that code may read, so that a job loads only those variables."""

import dis
import gc
import re
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import Any

_READING_OPCODES = ("LOAD_NAME", "LOAD_GLOBAL", "DELETE_NAME", "LOAD_FROM_DICT_OR_GLOBALS")
_DYNAMIC_LOOKUP_NAMES = frozenset(("eval", "globals", "sql"))


def find_names_read_by_code(code: CodeType) -> Iterator[str]:
    """Yield the global names that `code` and its nested code may read.

    Identifiers in strings count if the code may evaluate them, as in `df.query("a > @limit")`.
    """
    for instruction in dis.get_instructions(code):
        if instruction.opname in _READING_OPCODES:
            yield instruction.argval
    has_dynamic_lookup = not _DYNAMIC_LOOKUP_NAMES.isdisjoint(code.co_names)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from find_names_read_by_code(constant)
        values = constant if isinstance(constant, tuple) else (constant,)
        for value in values:
            if isinstance(value, str) and (has_dynamic_lookup or "@" in value):
                yield from re.findall(r"\w+", value)


def find_names_read_by_functions(namespace: dict[str, Any]) -> set[str]:
    """Return the names that the live functions whose globals are `namespace` may read."""
    names: set[str] = set()
    for referrer in gc.get_referrers(namespace):
        if isinstance(referrer, FunctionType):
            names.update(find_names_read_by_code(referrer.__code__))
    return names
