"""The functions that stored pickles call to rebuild their objects.

The path of this module and the names and signatures of its public functions are a stored format.
Existing pickles refer to them, so they must not change.
"""

import functools
import importlib.util
import pickle
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from types import CellType, CodeType
from typing import Any
lazy import ctypes

lazy import numpy
lazy import torch

from wad_magic.errors import UserError

Pickled = tuple[str, tuple[str, ...]]
"""The blob id of a pickle's stream, and the blob ids of its out-of-band buffers."""


@dataclass
class LoadContext:
    """Provides the bytes, the globals and the classes for the pickle that is being loaded."""

    namespace: dict[str, Any]
    get_blob_size: Callable[[str], int]
    read_blob_parts: Callable[[str], Iterable[bytes]]
    live_classes: dict[str, type]  # By outline hash. They are reused and never modified.
    built_classes: dict[Pickled, type]

    def read_blob_into(self, buffer: Any, blob_id: str) -> None:
        destination = memoryview(buffer).cast("B")
        offset = 0
        for part in self.read_blob_parts(blob_id):
            destination[offset : offset + len(part)] = part
            offset += len(part)

    def read_blob(self, blob_id: str) -> bytearray:
        data = bytearray(self.get_blob_size(blob_id))
        self.read_blob_into(data, blob_id)
        return data


load_context: ContextVar[LoadContext] = ContextVar("load_context")


def nested(pickled: Pickled) -> Any:
    """Load the pickle `pickled`."""
    stream_id, buffer_ids = pickled
    read_blob = load_context.get().read_blob
    return pickle.loads(read_blob(stream_id), buffers=map(read_blob, buffer_ids))


def live_globals() -> dict[str, Any]:
    """Return the namespace into which the pickle is being loaded."""
    return load_context.get().namespace


def notebook_class(outline: str, pickled: Pickled) -> type:
    """Return the live class with the hash `outline`, or else load it, once, from `pickled`."""
    context = load_context.get()
    if outline in context.live_classes:
        return context.live_classes[outline]
    if pickled not in context.built_classes:
        context.built_classes[pickled] = nested(pickled)
    return context.built_classes[pickled]


def array(blob: str, dtype: Any, shape: tuple[int, ...], order: Any, writeable: bool) -> Any:
    """Return a numpy array with the contents of the blob whose id is `blob`."""
    result = numpy.empty(shape, dtype, order)
    load_context.get().read_blob_into(result.ravel("K").view("u1"), blob)
    result.flags.writeable = writeable
    return result


def view(base: Any, kind: Any, layout: tuple[Any, ...], writeable: bool) -> Any:
    """Return a view, of the array class `kind`, on the memory of the array `base`."""
    shape, dtype, offset, strides = layout
    result = numpy.ndarray(shape, dtype, base, offset, strides).view(kind)
    result.flags.writeable = writeable and base.flags.writeable
    return result


def memory_map(name: str, mode: Any, offset: int, layout: tuple[Any, ...], size: int) -> Any:
    """Return a `numpy.memmap` of `size` bytes at `offset` in the file `name`."""
    if Path(name).stat().st_size < offset + size:  # numpy would extend the file.
        raise OSError(f"{name} has become shorter")
    dtype, shape, order = layout
    return numpy.memmap(name, dtype, mode, offset, shape, order)


def torch_storage(blob: str) -> Any:
    """Return an untyped CPU storage with the contents of the blob whose id is `blob`."""
    context = load_context.get()
    size = context.get_blob_size(blob)
    storage = torch.UntypedStorage(size)
    context.read_blob_into((ctypes.c_char * size).from_address(storage.data_ptr()), blob)
    return storage


def typed_torch_storage(storage: Any, dtype: Any) -> Any:
    """Wrap the untyped `storage` as one of `dtype`."""
    return torch.storage.TypedStorage(wrap_storage=storage, dtype=dtype, _internal=True)


def to_device(storage: Any, device: Any) -> Any:
    """Copy the torch `storage` to `device`."""
    return storage.to(device=device)


def cached(function: Callable[..., Any], parameters: dict[str, Any]) -> Any:
    """Wrap `function` in an empty `lru_cache` with `parameters`."""
    return functools.lru_cache(**parameters)(function)


def code(compiler: bytes, *fields: Any) -> CodeType:
    """Return a code object, if `compiler` is this interpreter's bytecode magic number."""
    if compiler != importlib.util.MAGIC_NUMBER:  # Running the code could crash the kernel.
        raise UserError("it holds code from another version of Python, so run its cell again")
    return CodeType(*fields)


def made_in_the_notebook(make: Callable[[], Any]) -> Any:
    """Call `make` from `__main__`, for an object that takes its `__module__` from its caller."""
    return eval("make()", {"__name__": "__main__", "make": make})


def notebook_sentinel(name: str, text: str) -> Any:
    """Return the live sentinel `name`, whose identity matters, or else one with the repr `text`."""
    live_value = live_globals().get(name)
    return live_value if type(live_value) is sentinel else _create_sentinel_once(name, text)


def empty_cell() -> CellType:
    """Return a closure cell, which cloudpickle then fills."""
    return CellType()


@functools.cache
def _create_sentinel_once(name: str, text: str) -> Any:
    return made_in_the_notebook(functools.partial(sentinel, name, repr=text))
