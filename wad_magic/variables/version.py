"""The record of one version of a variable, and the description of a change to it."""

from typing import Any, NamedTuple

from wad_magic.util.loggers import get_logger

# In other libraries, reading `shape` may start a computation.
_LIBRARIES_WITH_CHEAP_SHAPE = ("numpy", "pandas", "polars", "scipy", "torch")
_MAX_DISPLAYED_INTEGER = 10**15
_logger = get_logger(__name__)


class VariableVersion(NamedTuple):
    """A variable as one snapshot found it. The order of the fields is a stored format."""

    fingerprint: str
    kind: str  # The name of its type.
    measures: dict[str, str]  # The result of `measure_value`.
    is_user_variable: bool  # The user created or changed it at some point.
    size: int = 0
    group: tuple[str, ...] = ()  # The names that are pickled with it, its own included.
    chunks: tuple[str, ...] | None = None  # The first is the group's manifest.
    save_error: str = ""  # Why `chunks` is None.

    @classmethod
    def from_fields(cls, fields: list[Any]) -> VariableVersion:
        """Create a version from its stored array, in which tuples have become lists."""
        version = cls(*fields)
        chunks = None if version.chunks is None else tuple(version.chunks)
        return version._replace(group=tuple(version.group), chunks=chunks)


def is_same_value(first: VariableVersion | None, second: VariableVersion | None) -> bool:
    """Return whether the fingerprints are equal. None, an absent variable, equals only None."""
    if first is None or second is None:
        return first is second
    return first.fingerprint == second.fingerprint


def measure_value(value: Any) -> dict[str, str]:
    """Return the formatted dimensions of `value` by unit. A number or a shape has the unit ""."""
    value_type = type(value)
    if value_type in (bool, float) or (value_type is int and abs(value) < _MAX_DISPLAYED_INTEGER):
        return {"": repr(value)}
    if value_type in (list, tuple, dict, frozendict, set):
        return {"items": f"{len(value):,}"}
    try:
        return _measure_shape(value)
    except Exception:
        _logger.debug("Could not read the shape of a %s", value_type.__name__, exc_info=True)
        return {}


def _measure_shape(value: Any) -> dict[str, str]:
    value_type = type(value)
    if value_type.__module__.partition(".")[0] not in _LIBRARIES_WITH_CHEAP_SHAPE:
        return {}
    shape = getattr(value, "shape", None)
    if shape is not None and value_type.__name__ in ("DataFrame", "Series"):
        counts = zip(("rows", "columns"), shape, strict=False)
        return {unit: f"{count:,}" for unit, count in counts}
    return {"": f"shape {tuple(shape)}"} if shape else {}


def describe_change(old: VariableVersion | None, new: VariableVersion | None) -> str:
    """Return a short description, such as "new list" or "3 → 4 rows"."""
    if new is None:
        return "deleted"
    if old is None:
        return f"new {new.kind}"
    if old.kind != new.kind:
        return f"{old.kind} → {new.kind}"
    differences = []
    for unit, old_measure in old.measures.items():
        new_measure = new.measures.get(unit, old_measure)
        if new_measure != old_measure:
            differences.append(f"{old_measure} → {new_measure} {unit}".strip())
    return ", ".join(differences) or "changed"
