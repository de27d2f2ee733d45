"""Pickling into memory without copying, so that nothing is written unless it has changed."""

import pickle
import sys
from collections import defaultdict
from functools import partial
from types import FunctionType
from typing import Any

import cloudpickle

from wad_magic.variables import definitions, rebuild, reducers
from wad_magic.variables.class_outline import hash_class_outline, is_notebook_class
from wad_magic.variables.packed import ATOMIC_TYPES, LARGE_BLOB_BYTES, Blob, PackedPickle
from wad_magic.variables.rebuild import Pickled
from wad_magic.variables.type_categories import UNSAVABLE_DESCRIPTIONS, categorize_type

_PICKLE_PROTOCOL = 5


class UnsavableError(Exception):
    """A value cannot be saved. The message completes the sentence "It is or holds ..."."""


class Packer:
    """Pickles the values of one snapshot. Nothing in `namespace` may change while it is in use."""

    def __init__(self, namespace: dict[str, Any]) -> None:
        self.namespace = namespace
        # These are keyed by id. The first two also hold the object, so that its id is not reused.
        self.nested_pickles: dict[
            int, tuple[object, PackedPickle | None]
        ] = {}  # None while in progress.
        self.reduced_arrays: dict[int, tuple[object, Any, dict[str, Blob]]] = {}
        self.cell_placeholders: dict[int, _CellPlaceholder] = defaultdict(_CellPlaceholder)

    def pack_value(
        self, value: object, is_nested: bool = False, with_objects: bool = False
    ) -> PackedPickle:
        """Pickle `value`.

        `is_nested` means that another pickle will refer to this one. With `with_objects`, the
        result lists the objects that were pickled.
        """
        packed = PackedPickle()
        if type(value) in ATOMIC_TYPES and sys.getsizeof(value) < LARGE_BLOB_BYTES:
            packed.pickled = (packed.add_blob([pickle.dumps(value, _PICKLE_PROTOCOL)]), ())
            return packed
        pickler = _Pickler(self, packed, nested_root=value if is_nested else None)
        pickler.dump(value)
        packed.pickled = (packed.add_blob(pickler.stream.parts), tuple(pickler.buffer_ids))
        if with_objects:
            packed.objects = {
                object_id: memoized
                for object_id, (_, memoized) in pickler.memo.copy().items()
                if type(memoized) not in ATOMIC_TYPES
            }
        return packed


class _CellPlaceholder:
    """Represents a closure cell in a pickle, so that functions that shared a cell still do."""


class _GlobalsPlaceholder:
    """Represents the notebook's namespace in a pickle."""


class _PartCollector:
    """The pickler's output file. A large bytes object arrives as itself and is not copied."""

    def __init__(self) -> None:
        self.parts: list[Any] = []

    def write(self, data: Any) -> None:
        self.parts.append(data.raw() if isinstance(data, pickle.PickleBuffer) else data)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Like cloudpickle's, but notebook code keeps the live globals and arrays are not copied."""

    def __init__(self, packer: Packer, packed: PackedPickle, nested_root: object) -> None:
        self.stream = _PartCollector()
        self.buffer_ids: list[str] = []
        self._packer = packer
        self._packed = packed
        self._nested_root = nested_root
        # A bound method would create a reference cycle that keeps the user's objects alive.
        buffer_callback = partial(_add_large_buffer, packed, self.buffer_ids)
        super().__init__(self.stream, _PICKLE_PROTOCOL, buffer_callback)

    def reducer_override(self, value: Any) -> Any:
        value_type: Any = type(value)
        category = categorize_type(value_type)
        if category == "numpy_array" or category == "torch_storage":
            return self._reduce_array(value, is_torch=category == "torch_storage")
        if category == "pandas_table" and self._nested_root is not value:
            # Tables share indexes and blocks internally, which must not put them in one group.
            pickled = self._pack_nested(value)
            return (rebuild.nested, (pickled,)) if pickled else NotImplemented
        if category in ("pandas_table", "pandas_internal"):
            return reducers.reduce_pandas(value)
        if category == "cached_function" and value.__module__ == "__main__":
            return rebuild.cached, (value.__wrapped__, value.cache_parameters())
        if category == "polars":
            return reducers.reduce_polars(value)
        if category in UNSAVABLE_DESCRIPTIONS and not (value is sys.stdout or value is sys.stderr):
            raise UnsavableError(UNSAVABLE_DESCRIPTIONS[category])
        if value_type is _CellPlaceholder:
            return rebuild.empty_cell, ()
        if value_type is _GlobalsPlaceholder:
            return rebuild.live_globals, ()
        if isinstance(value, type) and is_notebook_class(value):
            return self._reduce_class(value)
        if value_type in definitions.REDUCER_BY_TYPE:
            return definitions.REDUCER_BY_TYPE[value_type](value)
        if value_type is FunctionType:
            return self._reduce_function(value)
        return super().reducer_override(value)

    def _reduce_function(self, function: FunctionType) -> Any:
        try:
            reduced = super().reducer_override(function)
        except NameError, AttributeError:  # An annotation refers to something undefined.
            copy = definitions.copy_with_evaluated_annotations(function)
            reduced = super().reducer_override(copy)
        if function.__globals__ is not self._packer.namespace:
            return reduced
        constructor, (code, _, *other_arguments, _), (attributes, slots), *tail = reduced
        placeholders = self._packer.cell_placeholders
        closure = tuple(placeholders[id(cell)] for cell in function.__closure__ or ())
        slots |= {"__globals__": {}, "_cloudpickle_submodules": []}
        arguments = (code, _GlobalsPlaceholder(), *other_arguments, closure)
        return (constructor, arguments, (attributes, slots), *tail)

    def _reduce_array(self, array: Any, is_torch: bool) -> Any:
        """Reduce an array or a storage. Each is hashed once, however many variables hold it."""
        cache = self._packer.reduced_arrays
        if id(array) in cache:
            _, reduced, blobs = cache[id(array)]
        else:
            packed = PackedPickle()
            if is_torch:
                reduced = reducers.reduce_torch_storage(array, packed)
            else:
                keeps_views = self._nested_root is None
                reduced = reducers.reduce_numpy_array(array, packed, keeps_views)
            blobs = packed.blobs
        if blobs:
            cache[id(array)] = (array, reduced, blobs)
            self._packed.blobs |= blobs
        return reduced

    def _reduce_class(self, cls: type) -> Any:
        if self._nested_root is not cls:
            pickled = self._pack_nested(cls)
            if pickled:
                return rebuild.notebook_class, (hash_class_outline(cls), pickled)
        reduced = super().reducer_override(cls)
        constructor, (*arguments, _, extra), (attributes, slots), *tail = reduced
        # These caches would change the fingerprint although the class has not changed.
        attributes.pop("__slotnames__", None)  # Added by pickling an instance.
        attributes.pop("__annotations_cache__", None)  # Added by reading the annotations.
        if "__pydantic_setattr_handlers__" in attributes:  # Grows as fields are first assigned.
            attributes["__pydantic_setattr_handlers__"] = {}
        if annotations := definitions.read_annotations(cls):
            attributes["__annotations__"] = annotations
        # Omit the tracking id, with which cloudpickle would find and modify the live class on load.
        return (constructor, (*arguments, None, extra), (attributes, slots), *tail)

    def _pack_nested(self, value: object) -> Pickled | None:
        """Give `value` a separate pickle. Return None if that pickle is already in progress."""
        nested_pickles = self._packer.nested_pickles
        if id(value) not in nested_pickles:
            nested_pickles[id(value)] = (value, None)
            try:
                nested_pickles[id(value)] = (value, self._packer.pack_value(value, is_nested=True))
            except BaseException:
                del nested_pickles[id(value)]
                raise
        _, packed = nested_pickles[id(value)]
        if packed is None:
            return None
        self._packed.blobs |= packed.blobs
        return packed.pickled


def _add_large_buffer(
    packed: PackedPickle, buffer_ids: list[str], buffer: pickle.PickleBuffer
) -> bool:
    """Add `buffer` to `packed` if it is large. Return True if it must be pickled in-band."""
    if buffer.raw().nbytes < LARGE_BLOB_BYTES:
        return True
    buffer_ids.append(packed.add_blob([buffer.raw()]))
    return False
