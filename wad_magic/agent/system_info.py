"""Descriptions of the hardware, the libraries and the files, for the briefing."""

import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib import metadata
from importlib.util import find_spec
from itertools import islice
from pathlib import Path

from wad_magic.util.formatting import format_bytes, format_count
from wad_magic.util.resources import count_cores, measure_memory

_LIBRARY_NAMES = """
    numpy pandas polars pyarrow duckdb scipy scikit-learn statsmodels lightgbm xgboost catboost
    optuna torch tensorflow jax transformers datasets pymc xarray matplotlib seaborn plotly pytest
""".split()  # noqa: SIM905
_MAX_ENTRY_COUNT = 40
_MAX_CHILD_COUNT = 5
_MAX_SCANNED_COUNT = 2000


def describe_hardware() -> str:
    total_bytes, available_bytes = measure_memory()
    memory = f"{format_bytes(total_bytes)} of memory ({format_bytes(available_bytes)} free)"
    gpus = ", ".join(_list_gpu_models()) or "no NVIDIA GPU"
    return f"{format_count(count_cores(), 'core')}, {memory}, {gpus}"


def describe_software() -> str:
    """Return the versions of Python and of common libraries, and how to install another."""
    versions = [f"Python {sys.version.split()[0]}"]
    for name in _LIBRARY_NAMES:
        with suppress(metadata.PackageNotFoundError):
            versions.append(f"{name} {metadata.version(name)}")
    return f"{', '.join(versions)}\nTo install into this kernel, in bash: {_describe_installer()}"


def describe_files(directory: Path) -> str:
    """Return the first entries of `directory`, with file sizes and a few children of each."""
    paths = _list_visible_entries(directory)
    descriptions = []
    for path in paths[:_MAX_ENTRY_COUNT]:
        with suppress(OSError):  # A broken link, or a file that has just been deleted.
            descriptions.append(_describe_entry(path))
    return _join_with_ellipsis(descriptions, len(paths)) or "none"


def _describe_installer() -> str:
    pip_command = "python -m pip install NAME"
    if find_spec("pip"):
        return pip_command
    if uv_path := shutil.which("uv") or os.environ.get("UV"):
        command = f"{uv_path} pip install -p {sys.executable} NAME"
    else:
        command = f"python -m ensurepip; {pip_command}"
    return f"{command} (it has no pip, so %pip fails, and a bare pip is another Python's)"


def _describe_entry(path: Path) -> str:
    if not path.is_dir():
        return f"{path.name} ({format_bytes(path.stat().st_size)})"
    names = [child.name for child in _list_visible_entries(path)]
    children = _join_with_ellipsis(names[:_MAX_CHILD_COUNT], len(names))
    return f"{path.name}/ ({children or 'empty'})"


def _join_with_ellipsis(names: list[str], total_count: int) -> str:
    return ", ".join([*names, "…"] if total_count > len(names) else names)


def _list_visible_entries(directory: Path) -> list[Path]:
    try:
        with os.scandir(directory) as entries:
            names = sorted(entry.name for entry in islice(entries, _MAX_SCANNED_COUNT))
    except OSError:  # An unreadable directory is described as empty.
        return []
    return [directory / name for name in names if not name.startswith((".", "__pycache__"))]


def _list_gpu_models() -> Iterator[str]:
    for path in Path("/proc/driver/nvidia/gpus").glob("*/information"):
        with suppress(OSError):  # A container may deny access to the file.
            yield path.read_text().partition("\n")[0].removeprefix("Model:").strip()
