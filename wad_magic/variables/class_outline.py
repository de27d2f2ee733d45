"""A hash of a class's structure, by which a stored class is matched with a live one.

Pickles store these hashes, so what is hashed is a stored format.
"""

from enum import Enum
from types import CodeType, FunctionType, GetSetDescriptorType, MemberDescriptorType
from typing import Any

from xxhash import xxh3_128_hexdigest

from wad_magic.variables.definitions import read_annotations
from wad_magic.variables.packed import ATOMIC_TYPES

# An unpickled copy of a class differs from the original in these members.
_IGNORED_MEMBER_TYPES = (GetSetDescriptorType, MemberDescriptorType)
_IGNORED_MEMBER_NAMES = (
    "__slotnames__",
    "__firstlineno__",
    "__static_attributes__",
    "__doc__",
    "__annotations__",
    "__annotations_cache__",
    "__annotate__",
    "__annotate_func__",
    "__pydantic_parent_namespace__",
)


def is_notebook_class(value: object) -> bool:
    return isinstance(value, type) and value.__module__ == "__main__"


def hash_class_outline(cls: type) -> str:
    """Return a hash that is unchanged if the cell of `cls` runs again, in any kernel."""
    bases = [
        hash_class_outline(base) if is_notebook_class(base) else base.__name__
        for base in cls.__bases__
    ]
    members = sorted(
        (name, repr(_outline_value(value)))
        for name, value in vars(cls).items()
        if not (name in _IGNORED_MEMBER_NAMES or isinstance(value, _IGNORED_MEMBER_TYPES))
    )
    field_names = list(read_annotations(cls))
    return xxh3_128_hexdigest(ascii([cls.__name__, bases, members, field_names]).encode())


def _outline_value(value: Any) -> object:
    """Return a summary of `value` whose repr contains no address and no line number."""
    if isinstance(value, staticmethod | classmethod):
        return _outline_value(value.__func__)
    if isinstance(value, property):
        return [_outline_value(value.fget), _outline_value(value.fset)]
    if isinstance(value, FunctionType):
        parts = (value.__code__, value.__defaults__, vars(value).get("__wrapped__"))
        return [_outline_value(part) for part in parts]
    if isinstance(value, CodeType):
        return [value.co_code, value.co_names, _outline_value(value.co_consts)]
    if isinstance(value, tuple | frozenset):
        items = [repr(_outline_value(item)) for item in value]
        return sorted(items) if isinstance(value, frozenset) else items
    if isinstance(value, Enum):
        return _outline_value(value.value)
    return value if type(value) in ATOMIC_TYPES else type(value).__name__
