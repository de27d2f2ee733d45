"""The checks that keep the file tools from destroying the user's work."""

import asyncio
import hashlib
from contextlib import AbstractContextManager
from pathlib import Path

from wad_magic.attribution.resolver import AuthorResolver
from wad_magic.environment.protocol import KernelEnvironment
from wad_magic.files.copier import Copier
from wad_magic.sandbox.sandbox import Sandbox
from wad_magic.tools.errors import ToolCallError

_MAX_HASHED_BYTES = 10_000_000


def compute_fingerprint(path: Path) -> object:
    """Return a value that changes with the content of `path`, or None if it is not a file."""
    if not path.is_file():
        return None
    stat = path.stat()
    if stat.st_size > _MAX_HASHED_BYTES:
        return stat.st_size, stat.st_ctime_ns
    return hashlib.sha256(path.read_bytes()).digest()


class FileGuard:
    """Lives as long as the session, so that a later run knows what the agent has read."""

    def __init__(
        self,
        environment: KernelEnvironment,
        sandbox: Sandbox,
        authors: AuthorResolver,
        copier: Copier,
    ) -> None:
        self._environment = environment
        self._sandbox = sandbox
        self._authors = authors
        self._copier = copier
        self._seen_fingerprints: dict[Path, object] = {}

    def mark_seen(self, path: Path, fingerprint: object) -> None:
        """Record that the agent knows the content of `path` that has `fingerprint`."""
        self._seen_fingerprints[path] = fingerprint

    def has_unseen_change(self, path: Path, fingerprint: object) -> bool:
        """Return whether `path`, now with `fingerprint`, has changed since it was marked seen."""
        if fingerprint is None:
            return False
        return self._seen_fingerprints.get(path, fingerprint) != fingerprint

    async def require_unlocked(self, path: Path) -> None:
        """Raise if the kernel has a lock on `path`, which opening and closing it would release."""
        if await asyncio.to_thread(self._copier.is_locked_by_kernel, path):
            raise ToolCallError(
                f"The kernel has a lock on {path.name}, as for an open database. Use the "
                "connection in the python tool, or read the file with bash."
            )

    async def require_writable(self, path: Path) -> None:
        """Raise unless `path` is in the sandbox, unlocked, and not the open notebook."""
        notebook = self._environment.get_notebook_path()
        if path.is_file() and notebook and notebook.exists() and path.samefile(notebook):
            raise ToolCallError("That is the user's open notebook, which you must not change.")
        self._sandbox.require_writable(path)
        await self.require_unlocked(path)

    def attribute_write(self, path: Path) -> AbstractContextManager[None]:
        """Attribute what is written to `path` inside the context to the agent."""
        return self._authors.track_file_write(path)
