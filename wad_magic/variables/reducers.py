"""Reducers that pickle the arrays of data libraries without copying their memory."""

import ctypes
import mmap
import operator
import sys
from typing import Any

from wad_magic.variables import rebuild
from wad_magic.variables.packed import LARGE_BLOB_BYTES, PackedPickle

_MAX_REDUCE_TUPLE_LENGTH = 5


def reduce_numpy_array(array: Any, packed: PackedPickle, keeps_views: bool) -> Any:
    """Reduce `array`, adding its memory to `packed` if it is large and contiguous.

    Without `keeps_views`, a contiguous view is saved as an independent array.
    """
    numpy = sys.modules["numpy"]
    base = array
    while isinstance(base.base, numpy.ndarray):
        base = base.base
    if array.dtype.hasobject or array.dtype.kind == "T" or not array.size:
        return NotImplemented
    is_file_backed = (
        isinstance(base, numpy.memmap)
        and isinstance(base.base, mmap.mmap)
        and base.filename
        and base.mode != "c"
    )
    order = "C" if array.flags.c_contiguous else "F"
    if array is base and is_file_backed:  # Its file is saved with the other files.
        layout = (array.dtype, array.shape, order)
        mode = "r" if array.mode == "r" else "r+"
        return rebuild.memory_map, (str(array.filename), mode, array.offset, layout, array.nbytes)
    is_rebuildable_view = array is not base and base.flags.forc and not base.dtype.hasobject
    if is_rebuildable_view and (keeps_views or is_file_backed or not array.flags.forc):
        offset = array.ctypes.data - base.ctypes.data
        view_layout = (array.shape, array.dtype, offset, array.strides)
        return rebuild.view, (base, type(array), view_layout, array.flags.writeable)
    if array.nbytes < LARGE_BLOB_BYTES or not array.flags.forc:
        return NotImplemented
    memory = numpy.asarray(array).ravel("K").view("u1").data
    may_hold_text = array.dtype.kind in "SUV" or array.dtype == "u1"
    blob_id = packed.add_blob([memory], may_hold_text)
    return rebuild.array, (blob_id, array.dtype, array.shape, order, array.flags.writeable)


def reduce_torch_storage(storage: Any, packed: PackedPickle) -> Any:
    """Reduce `storage`, adding its memory to `packed` if it is untyped and on the CPU."""
    if type(storage).__name__ == "TypedStorage":
        return rebuild.typed_torch_storage, (storage._untyped_storage, storage.dtype)
    if storage.device.type != "cpu":
        return rebuild.to_device, (storage.cpu(), storage.device)
    if not storage.nbytes():
        return type(storage), ()
    memory = (ctypes.c_char * storage.nbytes()).from_address(storage.data_ptr())
    vars(memory)["owner"] = storage  # Keep a temporary storage alive while its memory is in use.
    blob_id = packed.add_blob([memoryview(memory).cast("B")], may_hold_text=False)
    return rebuild.torch_storage, (blob_id,)


def reduce_pandas(value: Any) -> Any:
    """Reduce `value` without its caches, which fill when it is merely read."""
    return _strip_pandas_caches(value.__reduce_ex__(5))


def _strip_pandas_caches(part: Any) -> Any:
    """Return `part` of a reduce value without "_cache" keys, and without a state left empty."""
    if type(part) is tuple and len(part) <= _MAX_REDUCE_TUPLE_LENGTH:
        stripped = tuple(map(_strip_pandas_caches, part))
        if all(map(operator.is_, stripped, part, strict=True)):
            return part
        has_empty_state = type(stripped[-1]) is dict and not stripped[-1]
        return stripped[:-1] if has_empty_state else stripped
    if type(part) is dict and "_cache" in part:
        return {key: item for key, item in part.items() if key != "_cache"}
    return part


def reduce_polars(value: Any) -> Any:
    """Reduce large numeric columns to numpy views, since polars' own pickle copies all the data."""
    polars = sys.modules["polars"]
    if isinstance(value, polars.DataFrame):
        return (polars.DataFrame, (value.get_columns(),)) if value.width else NotImplemented
    is_numeric = value.dtype.is_integer() or value.dtype in (polars.Float32, polars.Float64)
    has_numpy_dtype = is_numeric and "128" not in str(value.dtype) and "numpy" in sys.modules
    if (
        has_numpy_dtype
        and len(value) >= LARGE_BLOB_BYTES
        and value.n_chunks() == 1
        and not value.has_nulls()
    ):
        return polars.Series, (value.name, value.to_numpy())
    return NotImplemented
