"""Writing a group of variables, which share one pickle, to the chunk store, and loading it."""

import os
import stat
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec

from wad_magic.errors import UserError
from wad_magic.storage.chunk_store import Chunk, ChunkStore, split_memory
from wad_magic.storage.eviction import Evictor
from wad_magic.variables import rebuild
from wad_magic.variables.class_outline import hash_class_outline, is_notebook_class
from wad_magic.variables.packed import LARGE_BLOB_BYTES, Blob, PackedPickle

_MAX_JOINED_PART_BYTES = 1 << 24
_MANIFEST_OVERHEAD_BYTES = 1024


class Manifest(msgspec.Struct):
    """The first chunk of a group. The pickle holds a dict, or the value of a single variable."""

    fingerprints: dict[str, str]
    pickled: rebuild.Pickled
    small: dict[str, bytes]  # The contents of each small blob.
    large: dict[str, tuple[int, tuple[str, ...]]]  # The size and the chunks of each large blob.


class GroupWriter:
    """Writes groups. It caches the chunks of each blob, so that no blob is split twice."""

    def __init__(self, store: ChunkStore) -> None:
        self._store = store
        self._chunks_by_blob: dict[str, tuple[str, ...]] = {}

    def write_group(
        self, packed: PackedPickle, fingerprints: dict[str, str], evictor: Evictor
    ) -> tuple[str, ...] | None:
        """Write `packed` and return all its chunks, or None if it exceeds the store's capacity."""
        blobs = packed.blobs
        large_blobs = {key: blob for key, blob in blobs.items() if blob.size >= LARGE_BLOB_BYTES}
        small_blobs = {key: blob for key, blob in blobs.items() if key not in large_blobs}
        new_blobs = {key: blob for key, blob in large_blobs.items() if not self._is_stored(key)}
        for blob_id in large_blobs.keys() - new_blobs:
            evictor.pinned_chunks.update(self._chunks_by_blob[blob_id])
        capacity = evictor.get_capacity(packed.size)
        required_bytes = sum(blob.size for blob in (small_blobs | new_blobs).values())
        if self._store.used_bytes + required_bytes > capacity:
            new_chunks = (chunk for blob in new_blobs.values() for chunk in _split_blob(blob))
            chunk_names, missing_bytes = self._store.find_missing_chunks(new_chunks)
            evictor.pinned_chunks |= chunk_names
            if not evictor.evict_chunks(missing_bytes + _MANIFEST_OVERHEAD_BYTES, capacity):
                return None
        self._chunks_by_blob |= {
            blob_id: self._store.write_chunks_in_parallel(list(_split_blob(blob)))
            for blob_id, blob in new_blobs.items()
        }
        manifest = Manifest(
            fingerprints,
            packed.pickled,
            small={key: b"".join(blob.parts) for key, blob in small_blobs.items()},
            large={
                key: (blob.size, self._chunks_by_blob[key]) for key, blob in large_blobs.items()
            },
        )
        chunks = (
            *self._store.write_chunks([msgspec.msgpack.encode(manifest)]),
            *dict.fromkeys(chunk for key in large_blobs for chunk in self._chunks_by_blob[key]),
        )
        evictor.pinned_chunks.update(chunks)
        return chunks

    def _is_stored(self, blob_id: str) -> bool:
        chunks = self._chunks_by_blob.get(blob_id)
        return chunks is not None and all(map(self._store.is_intact, chunks))


def _split_blob(blob: Blob) -> Iterator[Chunk]:
    """Yield the chunks of `blob`. The many small frames of a pickle stream are joined first."""
    frames: list[Any] = []
    for part in blob.parts:
        if len(part) > _MAX_JOINED_PART_BYTES or len(blob.parts) == 1:
            yield from split_memory(b"".join(frames))
            yield from split_memory(part)
            frames = []
        else:
            frames.append(part)
    yield from split_memory(b"".join(frames))


class GroupLoader:
    """Loads each group once, so that its variables share the objects that they shared before.

    A stored class is replaced by one in `retained_values` that has the same outline, or else by
    the one in `classes` that has the same pickle.
    """

    def __init__(
        self,
        store: ChunkStore,
        namespace: dict[str, Any],
        retained_values: Iterable[Any],
        classes: Mapping[rebuild.Pickled, type],
    ) -> None:
        self._store = store
        self._namespace = namespace
        self._live_classes = {
            hash_class_outline(value): value
            for value in retained_values
            if is_notebook_class(value)
        }
        self._built_classes = dict(classes)
        self._loaded_groups: dict[str, Mapping[str, Any]] = {}

    def load_group(self, chunks: tuple[str, ...]) -> Mapping[str, Any]:
        """Return the variables of the group that is stored in `chunks`, by name."""
        manifest_chunk = chunks[0]
        if manifest_chunk in self._loaded_groups:
            return self._loaded_groups[manifest_chunk]
        encoded_manifest = next(self._store.read_chunks((manifest_chunk,)))
        manifest = msgspec.msgpack.decode(encoded_manifest, type=Manifest)

        def get_blob_size(blob_id: str) -> int:
            if blob_id in manifest.small:
                return len(manifest.small[blob_id])
            return manifest.large[blob_id][0]

        def read_blob(blob_id: str) -> Iterable[bytes]:
            if blob_id in manifest.small:
                return [manifest.small[blob_id]]
            return self._store.read_chunks(manifest.large[blob_id][1])

        value = self.load_pickle(manifest.pickled, get_blob_size, read_blob)
        names = list(manifest.fingerprints)
        variables = value if len(names) > 1 else {names[0]: value}
        return self._loaded_groups.setdefault(manifest_chunk, variables)

    def load_pickle(
        self,
        pickled: rebuild.Pickled,
        get_blob_size: Callable[[str], int],
        read_blob: Callable[[str], Iterable[bytes]],
    ) -> Any:
        """Unpickle `pickled`, whose blobs the two callbacks provide by id."""
        context = rebuild.LoadContext(
            self._namespace, get_blob_size, read_blob, self._live_classes, self._built_classes
        )
        token = rebuild.load_context.set(context)
        builtins = self._namespace["__builtins__"]
        try:
            return rebuild.nested(pickled)
        finally:
            rebuild.load_context.reset(token)
            self._namespace["__builtins__"] = builtins  # cloudpickle sets it for each function.


def check_store_permissions(chunk_directory: Path) -> None:
    """Raise `UserError` if another user can write to the store, since unpickling runs code."""
    variable_directory, state_directory, state_home = chunk_directory.parents[:3]
    history_directory = variable_directory / "changes"
    writable_paths = []
    for path in (chunk_directory, history_directory, variable_directory, state_directory):
        status = path.stat()
        if status.st_uid != os.geteuid() or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
            writable_paths.append(path)
    # With the sticky bit, other users cannot replace our entries in a world-writable directory.
    if state_home.stat().st_mode & (stat.S_IWOTH | stat.S_ISVTX) == stat.S_IWOTH:
        writable_paths.append(state_home)
    if writable_paths:
        raise UserError(
            f"another user could write to {writable_paths[0]}, so nothing is loaded from it"
        )
