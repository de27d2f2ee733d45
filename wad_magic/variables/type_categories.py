"""The types that need special pickling or cannot be saved, found without importing them."""

import io
from functools import lru_cache
from types import FunctionType
from typing import Literal

TypeCategory = Literal[
    "ordinary",
    "numpy_array",
    "torch_storage",
    "pandas_table",
    "pandas_internal",
    "polars",
    "cached_function",
    "file",
    "figure",
    "finalizer",
    "lazy_import",
    "widget",
    "shell",
]

# Each description completes the sentence "It is or holds ...".
UNSAVABLE_DESCRIPTIONS: dict[TypeCategory, str] = {
    "file": "a file",
    "figure": "a figure",  # Loading one would open it.
    # Dropping either the copy or the original would release the resource that they share.
    "finalizer": "a thing that cleans up when it is dropped",
    "lazy_import": "a lazy import that fails",
    "widget": "a widget",
    "shell": "a shell",
}
_CATEGORY_BY_CLASS_NAME: dict[str, TypeCategory] = {
    "pandas.DataFrame": "pandas_table",
    "pandas.Series": "pandas_table",
    "pandas.Index": "pandas_table",
    "polars.DataFrame": "polars",
    "polars.Series": "polars",
    "torch.TypedStorage": "torch_storage",
    "torch.UntypedStorage": "torch_storage",
    "matplotlib.Artist": "figure",
    "weakref.finalize": "finalizer",
    "functools._lru_cache_wrapper": "cached_function",
    "builtins.lazy_import": "lazy_import",
    "ipywidgets.Widget": "widget",
    "IPython.InteractiveShell": "shell",
}
_PICKLING_HOOKS = ("__reduce__", "__reduce_ex__", "__getstate__")


@lru_cache(1000)
def categorize_type(cls: type) -> TypeCategory:
    """Return the category of `cls`, by the top-level package and the name of each of its bases."""
    names = [f"{str(base.__module__).partition('.')[0]}.{base.__name__}" for base in cls.__mro__]
    if names[0] in ("numpy.ndarray", "numpy.memmap"):
        return "numpy_array"
    if issubclass(cls, io.IOBase) and cls not in (io.StringIO, io.BytesIO):
        return "file"
    has_hook = any(getattr(cls, hook) is not getattr(object, hook) for hook in _PICKLING_HOOKS)
    if isinstance(getattr(cls, "__del__", None), FunctionType) and not has_hook:
        return "finalizer"
    for name in names:
        if name in _CATEGORY_BY_CLASS_NAME:
            return _CATEGORY_BY_CLASS_NAME[name]
    return "pandas_internal" if names[0].startswith("pandas.") else "ordinary"
