"""Executing a module again while preserving the identity of its functions and classes.

IPython's reloader updates the old objects, but binds new ones in the module. A pipeline that holds
an old object can then not be pickled, and an old enum member equals no new one.
"""

import ast
from abc import ABCMeta
from contextlib import suppress
from enum import EnumType
from types import CodeType, FunctionType, GetSetDescriptorType, MemberDescriptorType
from typing import Any

lazy from IPython.extensions import autoreload

MERGE_FUNCTION_NAME = "__wad_merge__"
_METHOD_TYPES = (FunctionType, classmethod, staticmethod, property)
_UPDATABLE_METACLASSES = (type, ABCMeta, EnumType)


def compile_for_reload(source: bytes, path: str) -> CodeType:
    """Compile `source` with `name = __wad_merge__("name", name)` after each top-level definition.

    The caller must bind `MERGE_FUNCTION_NAME` in the globals in which the code runs.
    """
    tree = ast.parse(source, path)
    statements: list[ast.stmt] = []
    for statement in tree.body:
        statements.append(statement)
        if name := _get_defined_name(statement):
            [merge] = ast.parse(f"{name} = {MERGE_FUNCTION_NAME}({name!r}, {name})").body
            statements.append(ast.increment_lineno(merge, statement.lineno - 1))
    tree.body = statements
    return compile(tree, path, "exec", dont_inherit=True)


def merge_definition(old: Any, new: Any) -> Any:
    """Update `old` in place with the contents of `new` and return it, or else return `new`."""
    if type(old) is not type(new):
        return new
    if type(old) is sentinel:
        return old
    if not _has_same_qualified_name(old, new):
        return new
    if type(old) is FunctionType and old.__code__.co_freevars == new.__code__.co_freevars:
        _update_function(old, new)
        return old
    if type(old) in _UPDATABLE_METACLASSES and _get_layout(old) == _get_layout(new):
        _update_class(old, new)
        return old
    return new


def _get_defined_name(statement: ast.stmt) -> str:
    """Return the name of the function, class or sentinel that `statement` defines, or ""."""
    match statement:
        case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name):
            return name
        case ast.Assign([ast.Name(name)], ast.Call(ast.Name("sentinel"))):
            return name
    return ""


def _has_same_qualified_name(old: object, new: object) -> bool:
    # The defaults differ, so a missing attribute never matches.
    return all(
        getattr(old, attribute, object()) == getattr(new, attribute, object())
        for attribute in ("__module__", "__qualname__")
    )


def _update_function(old: FunctionType, new: FunctionType) -> None:
    autoreload.update_function(old, new)
    for old_cell, new_cell in zip(old.__closure__ or (), new.__closure__ or (), strict=True):
        with suppress(ValueError):  # The new cell is empty.
            old_cell.cell_contents = new_cell.cell_contents


def _get_layout(cls: type) -> object:
    """Return what cannot be changed in place in `cls`: its bases, slots and enum members."""
    members = getattr(cls, "__members__", {})
    return cls.__bases__, vars(cls).get("__slots__"), [repr(member) for member in members.values()]


def _update_class(old: type, new: type) -> None:
    for name, value in list(vars(old).items()):
        if name not in vars(new) and _is_replaceable(old, name, value):
            delattr(old, name)
    for name, value in vars(new).items():
        if not _is_replaceable(old, name, value):
            continue
        _redirect_class_cells(value, old, new)
        if type(value) is FunctionType:
            setattr(old, name, merge_definition(vars(old).get(name), value))
        else:
            setattr(old, name, value)


def _is_replaceable(cls: type, name: str, value: object) -> bool:
    """Return whether the attribute `name` of `cls` can be moved from one class to another."""
    if type(cls) is EnumType:
        return isinstance(value, _METHOD_TYPES)
    is_slot_descriptor = isinstance(value, GetSetDescriptorType | MemberDescriptorType)
    return name != "_abc_impl" and not is_slot_descriptor


def _redirect_class_cells(method: object, old: type, new: type) -> None:
    """Replace `new` by `old` in the closure of `method`, where `super()` finds its class."""
    function = method.fget if isinstance(method, property) else getattr(method, "__func__", method)
    if not isinstance(function, FunctionType):
        return
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # The cell is empty.
            if cell.cell_contents is new:
                cell.cell_contents = old
