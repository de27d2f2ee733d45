"""Applying the sandbox to `sqlite3`, whose writes raise no audit event."""

import os
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from wad_magic.attribution import context
from wad_magic.patches.wrapper import wrap_function
from wad_magic.sandbox.sandbox import Sandbox

# SQLite also reports a schema change as one of these.
_WRITE_ACTIONS = (sqlite3.SQLITE_INSERT, sqlite3.SQLITE_UPDATE, sqlite3.SQLITE_DELETE)


@contextmanager
def patch_sqlite(sandbox: Sandbox) -> Iterator[None]:
    """Wrap both names of `connect`. SQLAlchemy uses the one in `sqlite3.dbapi2`."""
    wrapper = partial(_connect_database, sandbox)
    with (
        wrap_function(sqlite3, "connect", wrapper),
        wrap_function(sqlite3.dbapi2, "connect", wrapper),
    ):
        yield


def _connect_database(
    sandbox: Sandbox, original: Callable[..., Any], /, *args: Any, **kwargs: Any
) -> Any:
    """Open a connection, which is read-only for the agent if `sandbox` forbids the path."""
    if not (sandbox.policy and context.is_agent()):
        return original(*args, **kwargs)
    name = os.fsdecode(args[0] if args else kwargs["database"])
    if name in ("", ":memory:") or name.startswith("file::memory:") or "mode=memory" in name:
        return original(*args, **kwargs)
    path = Path(unquote(urlsplit(name).path) if name.startswith("file:") else name).resolve()
    if not os.path.lexists(path):
        sandbox.require_writable(path)
    connection = original(*args, **kwargs)
    if not sandbox.policy.permits_write(str(path)):
        connection.set_authorizer(partial(_authorize_action, sandbox, path))
    return connection


def _authorize_action(sandbox: Sandbox, path: Path, action: int, *details: str | None) -> int:
    """Deny the agent's writes to the database at `path`, but not those to temporary tables."""
    database_name = details[2]
    if action in _WRITE_ACTIONS and database_name == "main" and context.is_agent():
        sandbox.require_writable(path)  # SQLite treats an exception as a refusal.
    return sqlite3.SQLITE_OK
