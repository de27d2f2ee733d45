"""Reducers for the parts of a notebook's definitions that cloudpickle does not preserve."""

import importlib.util
from annotationlib import Format, ForwardRef, get_annotations
from collections.abc import Callable
from functools import partial
from types import CodeType, FunctionType
from typing import Any, NewType, TypeAliasType

import cloudpickle

from wad_magic.variables import rebuild


def read_annotations(owner: type | FunctionType) -> dict[str, Any]:
    """Return the annotations of `owner`, with a `ForwardRef` for each undefined name."""
    return get_annotations(owner, format=Format.FORWARDREF)


def copy_with_evaluated_annotations(function: FunctionType) -> FunctionType:
    """Return a copy of `function` whose `__annotations__` can be read without an error."""
    copy = FunctionType(function.__code__, function.__globals__, closure=function.__closure__)
    for name in ("name", "qualname", "module", "doc", "dict", "defaults", "kwdefaults"):
        setattr(copy, f"__{name}__", getattr(function, f"__{name}__"))
    copy.__annotations__ = read_annotations(function)
    return copy


def _reduce_code(code: CodeType) -> Any:
    _, fields = cloudpickle.Pickler.dispatch_table[CodeType](code)
    return rebuild.code, (importlib.util.MAGIC_NUMBER, *fields)


def _reduce_forward_ref(reference: ForwardRef) -> Any:
    """Reduce `reference` without the namespace that it holds."""
    create_reference = partial(ForwardRef, module=reference.__forward_module__)
    return create_reference, (reference.__resolved_str__,)


def _reduce_by_value(definition: Any) -> Any:
    """Reduce a type alias, `NewType` or sentinel by value if the notebook defined it.

    Its default pickle is only its name, which would load whatever has that name by then.
    """
    definition_type: Any = type(definition)
    if definition.__module__ != "__main__":
        return NotImplemented
    name = definition.__name__
    if definition_type is sentinel:
        return rebuild.notebook_sentinel, (name, repr(definition))
    if definition_type is TypeAliasType:
        type_params = definition.__type_params__
        factory = partial(definition_type, name, definition.__value__, type_params=type_params)
    else:
        factory = partial(definition_type, name, definition.__supertype__)
    return rebuild.made_in_the_notebook, (factory,)


REDUCER_BY_TYPE: dict[object, Callable[[Any], Any]] = {
    CodeType: _reduce_code,
    ForwardRef: _reduce_forward_ref,
    TypeAliasType: _reduce_by_value,
    NewType: _reduce_by_value,
    sentinel: _reduce_by_value,
}
