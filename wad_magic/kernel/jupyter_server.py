"""What only the Jupyter server knows: where its notebooks are now, and what the user saves.

A kernel is told its notebook's path only at launch, and a rename makes that stale.
"""

import json
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any
lazy from urllib import request

lazy from jupyter_core.paths import jupyter_runtime_dir
lazy from tornado import httpclient, websocket

from wad_magic.util.loggers import get_logger

_CHANGE_ACTIONS = ("save", "rename", "delete", "copy", "create", "upload")
_QUERY_TIMEOUT_SECONDS = 0.5
_SUBSCRIBE_TIMEOUT_SECONDS = 2
_logger = get_logger(__name__)


def list_open_notebooks(server_pid: int) -> dict[str, Path]:
    """Return paths by kernel id. It is empty if the launcher is no server, or refuses."""
    try:
        url, headers, root = _read_server_info(server_pid)
        opener = request.build_opener(request.ProxyHandler({}))
        query = request.Request(f"{url}api/sessions", None, headers)
        with opener.open(query, timeout=_QUERY_TIMEOUT_SECONDS) as response:
            sessions = json.load(response)
        return {
            session["kernel"]["id"]: (root / session["path"]).resolve()
            for session in sessions
            if session["type"] == "notebook"
        }
    except (OSError, ValueError, KeyError) as error:
        _logger.debug("The Jupyter server's sessions are unavailable: %r", error)
        return {}


class SaveListener:
    """A subscription to the server's events, on the running event loop."""

    def __init__(self) -> None:
        self.socket: Any = None

    async def subscribe_to_saves(self, server_pid: int, on_save: Callable[[Path], None]) -> None:
        """Have `on_save` called for each changed path. On failure, `socket` stays None."""
        try:
            url, headers, root = _read_server_info(server_pid)
            address = f"ws{url.removeprefix('http')}api/events/subscribe"
            self.socket = await websocket.websocket_connect(
                httpclient.HTTPRequest(
                    address, headers=headers, request_timeout=_SUBSCRIBE_TIMEOUT_SECONDS
                ),
                on_message_callback=partial(self._handle_message, root, on_save),
            )
        except Exception as error:  # Tornado has no base class for the ways that this can fail.
            _logger.debug("The Jupyter server's events are unavailable: %r", error)

    def close(self) -> None:
        if self.socket:
            self.socket.close()

    def _handle_message(
        self, root: Path, on_save: Callable[[Path], None], message: str | bytes | None
    ) -> None:
        if message is None:  # The server has closed the connection.
            self.socket = None
            return
        event = json.loads(message)
        if event.get("action") in _CHANGE_ACTIONS and "path" in event:
            names = [event["path"]]
            if event["action"] == "rename":
                names.append(event["source_path"])
            for name in names:
                on_save((root / name.strip("/")).resolve())


def _read_server_info(pid: int) -> tuple[str, dict[str, str], Path]:
    """Return the URL, the authorization headers and the root directory of server `pid`."""
    server = json.loads(Path(jupyter_runtime_dir(), f"jpserver-{pid}.json").read_bytes())
    token = server["token"] or os.environ.get("JUPYTERHUB_API_TOKEN", "")
    return server["url"], {"Authorization": f"token {token}"}, Path(server["root_dir"])
