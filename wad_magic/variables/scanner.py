"""One pass over the namespace, which pickles each variable and finds those that share objects."""

import operator
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from itertools import chain
from types import ModuleType
from typing import Any, NamedTuple

from wad_magic.util.loggers import get_logger
from wad_magic.util.text import get_first_line
from wad_magic.variables.packed import ATOMIC_TYPES, PackedPickle
from wad_magic.variables.pickler import Packer, UnsavableError
from wad_magic.variables.rebuild import Pickled

TimeoutGuard = Callable[[], AbstractContextManager[object]]
"""Returns a context manager that raises `PickleTimeoutError` if its block takes too long."""

_MIN_CACHED_ITEM_COUNT = 10_000
_MAX_ERROR_LENGTH = 120
_ADDRESS_PATTERN = re.compile(r" at 0x[0-9a-f]+")
_logger = get_logger(__name__)


class PickleTimeoutError(BaseException):
    """Pickling timed out. It is not an `Exception`, so that the slow code does not catch it."""


@dataclass
class ScanResult:
    """The pickle or the error of each variable, and the groups that must be pickled together."""

    packer: Packer
    pickles: dict[str, PackedPickle] = field(default_factory=dict)
    errors: dict[str, str] = field(default_factory=dict)
    groups: list[tuple[str, ...]] = field(default_factory=list)


class _FlatContainer(NamedTuple):
    """A large container of atomic values, whose items are far faster to compare than to pickle."""

    container_type: type
    items: list[object]
    pickled: Pickled

    def is_unchanged(self, container_type: type, items: list[object]) -> bool:
        return (
            self.container_type is container_type
            and len(self.items) == len(items)
            and all(map(operator.is_, items, self.items, strict=True))
        )


class NamespaceScanner:
    """Scans one namespace, and caches what makes the next scan faster."""

    def __init__(self, namespace: dict[str, Any]) -> None:
        self._namespace = namespace
        self._timed_out_ids: dict[str, int] = {}
        self._flat_containers: dict[str, _FlatContainer] = {}
        self._previous_errors: dict[str, str] = {}

    def scan_variables(self, values: Mapping[str, Any], pickle_timeout: TimeoutGuard) -> ScanResult:
        """Pickle each of `values` under `pickle_timeout`, and group them."""
        scan = ScanResult(Packer(self._namespace))
        previous_containers = self._flat_containers
        self._flat_containers = {}
        for name, value in values.items():
            try:
                if self._timed_out_ids.get(name) == id(value):
                    raise PickleTimeoutError
                if value is self._namespace:
                    raise UnsavableError("the namespace itself")
                with pickle_timeout():
                    scan.pickles[name] = self._pack_variable(
                        name, value, scan.packer, previous_containers.get(name)
                    )
            except PickleTimeoutError:
                self._timed_out_ids[name] = id(value)
                scan.errors[name] = "takes too long to save"
            except UnsavableError as error:
                scan.errors[name] = f"is or holds {error}"
            except (Exception, SystemExit) as error:
                scan.errors[name] = _describe_pickle_error(error)
                if name not in self._previous_errors:  # It would be logged again by every scan.
                    _logger.debug("Could not pickle %s", name, exc_info=True)
        self._previous_errors = scan.errors
        scan.groups = _group_variables(scan.pickles, values)
        return scan

    def _pack_variable(
        self, name: str, value: Any, packer: Packer, previous: _FlatContainer | None
    ) -> PackedPickle:
        """Pickle `value`. The result has no blobs if it is an unchanged flat container."""
        if type(value) not in (dict, list, set, tuple) or len(value) < _MIN_CACHED_ITEM_COUNT:
            return packer.pack_value(value, with_objects=True)
        items = list(chain(value, value.values()) if type(value) is dict else value)
        if previous and previous.is_unchanged(type(value), items):
            packed = PackedPickle(previous.pickled)
        elif ATOMIC_TYPES.issuperset(map(type, items)):
            packed = packer.pack_value(value)
        else:
            return packer.pack_value(value, with_objects=True)
        self._flat_containers[name] = _FlatContainer(type(value), items, packed.pickled)
        packed.objects = {id(value): value}
        return packed


def _describe_pickle_error(error: BaseException) -> str:
    return get_first_line(_ADDRESS_PATTERN.sub("", str(error)), _MAX_ERROR_LENGTH) or repr(error)


def _group_variables(
    pickles: Mapping[str, PackedPickle], values: Mapping[str, Any]
) -> list[tuple[str, ...]]:
    """Partition the variables into groups that are connected by shared objects."""
    names_by_object_id: dict[int, list[str]] = defaultdict(list)
    for name, packed in pickles.items():
        for object_id in packed.objects:
            names_by_object_id[object_id].append(name)
    group_by_name = {name: [name] for name in pickles}
    for object_id, names in names_by_object_id.items():
        if len(names) > 1 and _must_stay_shared(
            pickles[names[0]].objects[object_id], names, values
        ):
            for name in names[1:]:
                smaller, larger = sorted((group_by_name[name], group_by_name[names[0]]), key=len)
                if smaller is not larger:
                    larger += smaller
                    group_by_name.update(dict.fromkeys(smaller, larger))
    distinct_groups = {id(group): group for group in group_by_name.values()}
    return [tuple(sorted(group)) for group in distinct_groups.values()]


def _must_stay_shared(shared: Any, names: Collection[str], values: Mapping[str, Any]) -> bool:
    """Return whether the identity of `shared`, which the variables `names` hold, must be preserved.

    An imported or immutable object is equivalent after loading in any case.
    """
    if isinstance(shared, type | ModuleType):
        return False
    if callable(shared) and getattr(shared, "__module__", None) != "__main__":
        module = sys.modules.get(getattr(shared, "__module__", None) or "")
        attribute = getattr(shared, "__name__", None)
        if isinstance(attribute, str) and (module is None or vars(module).get(attribute) is shared):
            return False
    if sum(values[name] is shared for name in names) > 1:
        return True
    hash_method: object = type(shared).__hash__  # Only immutable objects are hashed by value.
    return hash_method is None or hash_method is object.__hash__
