"""Temporary replacement of another library's attributes."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from types import ModuleType
from typing import Any


@contextmanager
def wrap_function(owner: object, name: str, wrapper: Callable[..., Any]) -> Iterator[None]:
    """Send calls of `owner.name` to `wrapper` until the context exits.

    `wrapper` receives the original function, followed by the arguments. A reference to the
    replacement that outlives the context calls the original directly.
    """
    original = getattr(owner, name)
    is_active = True

    @wraps(original)
    def call_wrapper(*args: Any, **kwargs: Any) -> Any:
        if is_active:
            return wrapper(original, *args, **kwargs)
        return original(*args, **kwargs)

    if isinstance(owner, ModuleType):
        # Pickle finds a function by these names, as it must for `pool.map(os.system, ...)`.
        call_wrapper.__module__ = owner.__name__
        call_wrapper.__qualname__ = name
    setattr(owner, name, call_wrapper)
    try:
        yield
    finally:
        is_active = False
        restore_attribute(owner, name, call_wrapper, original)


@contextmanager
def replace_attribute(owner: object, name: str, replacement: object) -> Iterator[None]:
    """Set `owner.name` to `replacement`, and restore it on exit even if the body assigned it."""
    original = getattr(owner, name)
    setattr(owner, name, replacement)
    try:
        yield
    finally:
        setattr(owner, name, original)


def restore_attribute(owner: object, name: str, replacement: object, original: object) -> None:
    """Set `owner.name` to `original`, unless other code has replaced `replacement` in turn."""
    if getattr(owner, name) is replacement:
        setattr(owner, name, original)
