"""A content-addressed store: each chunk is named by its hash, so equal chunks are stored once."""

import os
import threading
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import BinaryIO
lazy from concurrent.futures import ThreadPoolExecutor

from xxhash import xxh3_128_hexdigest as compute_chunk_name
lazy from pyfastcdc import FastCDC

from wad_magic.errors import UserError
from wad_magic.storage.durability import sync_files
from wad_magic.util.private_files import open_private

Chunk = bytes | memoryview

_ChunkSignature = tuple[int, int]
"""The size and modification time of a chunk's file."""

_MIN_CHUNK_BYTES = 1 << 20
_MAX_CHUNK_BYTES = 4 * _MIN_CHUNK_BYTES
_WRITER_THREAD_COUNT = 4
_LOCK_COUNT = 64


def split_file(file: BinaryIO, size: int) -> Iterator[Chunk]:
    """Split `file`, which has `size` bytes, into chunks.

    The boundaries depend on the content, so an insertion changes only the chunks around it. Each
    chunk is valid only until the next one is requested.
    """
    if size <= _MIN_CHUNK_BYTES:
        return iter(lambda: file.read(_MIN_CHUNK_BYTES), b"")
    return (chunk.data for chunk in _create_chunker().cut_stream(file))


def split_memory(memory: Chunk) -> Iterator[Chunk]:
    """Split `memory` into chunks whose boundaries depend on the content."""
    if len(memory) == 0:
        return iter(())
    return (chunk.data for chunk in _create_chunker().cut_buf(memory))


def _create_chunker() -> FastCDC:
    return FastCDC(_MIN_CHUNK_BYTES, min_size=_MIN_CHUNK_BYTES, max_size=_MAX_CHUNK_BYTES)


class MissingChunkError(FileNotFoundError):
    """A requested chunk is no longer in the store."""


class ChunkStore:
    """A directory with one file for each chunk."""

    def __init__(self, directory: Path, used_bytes: int | None = None) -> None:
        """Open or create the store. Its size is measured unless `used_bytes` is given."""
        directory.mkdir(mode=0o700, exist_ok=True)
        self.directory = directory
        self.used_bytes = (
            sum(self.read_chunk_sizes().values()) if used_bytes is None else used_bytes
        )
        self._used_bytes_lock = threading.Lock()
        self._chunk_locks = [threading.Lock() for _ in range(_LOCK_COUNT)]
        # The signature that each chunk had when it was last written or verified.
        self._verified_signatures: dict[str, _ChunkSignature] = {}

    def read_chunk_sizes(self) -> dict[str, int]:
        """Return the size in bytes of every stored chunk, by name."""
        with os.scandir(self.directory) as entries:
            return {entry.name: entry.stat().st_size for entry in entries}

    def write_chunks(self, chunks: Iterable[Chunk]) -> tuple[str, ...]:
        """Store `chunks`, overwriting corrupt copies of them, and return their names.

        On failure, the chunks that this call has created are deleted.
        """
        names = []
        with ExitStack() as rollback:
            for chunk in chunks:
                name = compute_chunk_name(chunk)
                names.append(name)
                with self._chunk_locks[hash(name) % _LOCK_COUNT]:
                    if not self.is_intact(name):
                        self._write_chunk(name, chunk, rollback)
            rollback.pop_all()
        return tuple(names)

    def write_chunks_in_parallel(self, chunks: list[Chunk]) -> tuple[str, ...]:
        """Store `chunks` on several threads, and return their names.

        The threads help because writing is CPU-bound until the page cache is full.
        """
        if len(chunks) < 2 * _WRITER_THREAD_COUNT:
            return self.write_chunks(chunks)
        with ThreadPoolExecutor(_WRITER_THREAD_COUNT, "wad-writer") as pool:
            results = pool.map(self.write_chunks, ([chunk] for chunk in chunks))
            return tuple(name for [name] in results)

    def find_missing_chunks(self, chunks: Iterable[Chunk]) -> tuple[set[str], int]:
        """Return the names of all `chunks`, and the number of bytes that storing them would add."""
        sizes = {compute_chunk_name(chunk): len(chunk) for chunk in chunks}
        added_bytes = sum(size for name, size in sizes.items() if self._read_size(name) != size)
        return set(sizes), added_bytes

    def has_chunks(self, names: Iterable[str]) -> bool:
        """Return whether each of `names` has a non-empty file. The content is not verified."""
        return all(map(self._read_size, names))

    def is_intact(self, name: str) -> bool:
        """Return whether the chunk `name` exists and matches its hash.

        The chunk is read only if its signature has changed since it was last verified.
        """
        signature = self._read_signature(name)
        if signature is None:
            return False
        if self._verified_signatures.get(name) != signature:
            with suppress(OSError):  # An unreadable chunk is not intact.
                if compute_chunk_name((self.directory / name).read_bytes()) == name:
                    self._verified_signatures[name] = signature
        return self._verified_signatures.get(name) == signature

    def invalidate_corrupt_chunks(self, names: Iterable[str]) -> None:
        """Verify the chunks `names`, so that `write_chunks` overwrites those that are corrupt."""
        for name in names:
            with suppress(OSError, UserError):  # Reading a corrupt chunk invalidates it.
                next(self.read_chunks([name]))

    def read_chunks(self, names: Iterable[str]) -> Iterator[bytes]:
        """Yield the content of each chunk in `names`.

        Raise `MissingChunkError` for a missing chunk, and `UserError` for a corrupt one.
        """
        for name in names:
            path = self.directory / name
            try:
                chunk = path.read_bytes()
            except FileNotFoundError as error:
                raise MissingChunkError(error.errno, error.strerror, error.filename) from None
            if compute_chunk_name(chunk) != name:
                # Change the signature, so that every process verifies the chunk again.
                with suppress(OSError):
                    os.utime(path, (0, 0))
                raise UserError(f"Chunk {path} is damaged: its content does not match its hash.")
            yield chunk

    def sync_chunks(self, names: Collection[str]) -> None:
        """Flush the chunks `names` to disk."""
        sync_files(self.directory, names)

    def delete_chunk(self, name: str) -> None:
        """Delete the chunk `name` if it exists."""
        self.add_used_bytes(-(self._read_size(name) or 0))
        self._verified_signatures.pop(name, None)
        (self.directory / name).unlink(missing_ok=True)

    def add_used_bytes(self, byte_count: int) -> None:
        """Add `byte_count`, which may be negative, to `used_bytes`."""
        with self._used_bytes_lock:
            self.used_bytes += byte_count

    def _write_chunk(self, name: str, chunk: Chunk, rollback: ExitStack) -> None:
        old_size = self._read_size(name)
        if old_size is None:
            rollback.callback(self.delete_chunk, name)
        try:
            with open(f"{self.directory}/{name}", "wb", opener=open_private) as file:
                file.write(chunk)
        finally:  # A partial write uses space too.
            new_size, modification_time = self._read_signature(name) or (0, 0)
            self.add_used_bytes(new_size - (old_size or 0))
        self._verified_signatures[name] = (new_size, modification_time)

    def _read_size(self, name: str) -> int | None:
        signature = self._read_signature(name)
        return signature[0] if signature else None

    def _read_signature(self, name: str) -> _ChunkSignature | None:
        try:
            status = os.stat(f"{self.directory}/{name}")  # noqa: PTH116 (a hot path)
        except FileNotFoundError:
            return None
        return status.st_size, status.st_mtime_ns
