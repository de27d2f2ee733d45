"""The user's variables and cells, and what the agent is told about them."""

import inspect
import re
from annotationlib import Format
from collections.abc import Iterator
from itertools import islice
from types import LazyImportType, ModuleType
from typing import Any

from IPython.core.interactiveshell import InteractiveShell

from wad_magic.environment.protocol import VariableSummary
from wad_magic.util.loggers import get_logger
from wad_magic.util.text import get_first_line

_MAX_COLUMN_COUNT = 40
_logger = get_logger(__name__)
# Elsewhere `.shape` may start a computation, or be unsafe on another thread.
_EAGER_LIBRARIES = ("numpy", "pandas", "polars", "scipy", "torch", "jax", "jaxlib", "xarray")
_IPYTHON_NAME_PATTERN = re.compile(r"_+|_i+|_i?\d+|_[iod]h|_exit_code|__\w+__")
_WAD_CELL_PATTERN = re.compile(r"\s*%%(wad|workallday)\b")
_WAD_LINE_PATTERN = re.compile(
    r"^[ \t]*%(wad|workallday|config\s+Wad|(re|un)?load_ext\s+wad_magic)\b.*\n?", re.MULTILINE
)


def get_user_variables(shell: InteractiveShell) -> dict[str, Any]:
    hidden = shell.user_ns_hidden
    return {
        name: value
        for name, value in shell.user_ns.copy().items()
        if isinstance(name, str)
        and not (name in hidden and hidden[name] is value)
        and not (name.startswith("_") and _IPYTHON_NAME_PATTERN.fullmatch(name))
    }


def describe_variables(shell: InteractiveShell) -> Iterator[VariableSummary]:
    """Yield a summary of each variable, arrays and tables first, without imported names."""
    variables = sorted(
        get_user_variables(shell).items(),
        key=lambda item: _get_library_name(item[1]) not in _EAGER_LIBRARIES,
    )
    for name, value in variables:
        try:
            if not (name.startswith("_") or _is_imported(value)):
                yield VariableSummary(name, _describe_value(value), _describe_columns(value))
        except Exception:  # For instance, a nested tensor has the attribute but no shape.
            _logger.debug("Could not describe the variable %s", name, exc_info=True)
            yield VariableSummary(name, type(value).__name__)


def strip_wad_commands(cell: str) -> str:
    """Return `cell` without our commands, which could show the agent a deleted rule."""
    return "" if _WAD_CELL_PATTERN.match(cell) else _WAD_LINE_PATTERN.sub("", cell).strip()


def _get_library_name(value: object) -> str:
    return str(type(value).__module__).partition(".")[0]


def _is_imported(value: Any) -> bool:
    value_type = type(value)
    if issubclass(value_type, ModuleType | LazyImportType) or _get_library_name(value) in (
        "typing",
        "__future__",
    ):
        return True
    is_code = issubclass(value_type, type) or value_type.__name__.endswith(
        ("function", "method", "Dispatcher")
    )
    return value_type.__name__ == "ufunc" or (is_code and value.__module__ != "__main__")


def _describe_value(value: Any) -> str:
    value_type = type(value)
    if value_type in (list, tuple, dict, frozendict, set, str, bytes):
        return f"{value_type.__name__}, length {len(value)}"
    if value_type.__name__ == "function":
        signature = inspect.signature(value, annotation_format=Format.STRING)
        return f"function({', '.join(signature.parameters)})"
    if hasattr(value_type, "get_params"):
        is_fitted = any(
            key.endswith("_") and key[0] != "_" for key in _get_final_step_attributes(value)
        )
        return get_first_line(" ".join(repr(value).split()), 400) + (
            ", fitted" if is_fitted else ""
        )
    if _get_library_name(value) not in _EAGER_LIBRARIES or not hasattr(value_type, "shape"):
        return "class" if issubclass(value_type, type) else value_type.__name__
    description = f"{value_type.__name__}, shape {tuple(value.shape)}"
    return description if _is_table(value) else f"{description}, {value.dtype}"


def _is_table(value: object) -> bool:
    return type(value).__name__ == "DataFrame" and _get_library_name(value) in _EAGER_LIBRARIES


def _describe_columns(value: Any) -> str:
    if not _is_table(value):
        return ""
    columns = islice(zip(value.columns, value.dtypes, strict=True), _MAX_COLUMN_COUNT)
    description = ", ".join(
        f"{get_first_line(repr(name), 40)} {get_first_line(str(dtype), 30)}"
        for name, dtype in columns
    )
    return f"{description}{', …' if value.shape[1] > _MAX_COLUMN_COUNT else ''}"


def _get_final_step_attributes(estimator: Any) -> dict[str, Any]:
    steps = vars(estimator).get("steps")
    return dict(vars(steps[-1][1] if steps else estimator))
