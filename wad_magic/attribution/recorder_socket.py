"""The socket of a notebook's recorder, on which each message is a line of JSON."""

import hashlib
import json
import os
import socket
import struct
from collections.abc import Sequence
from pathlib import Path
from typing import Any

_CREDENTIALS = struct.Struct("iII")
_RECEIVE_BUFFER_BYTES = 1 << 16


def get_socket_name(state_directory: Path) -> str:
    """Return a name in Linux's abstract namespace, which has no limit on the directory's path."""
    return f"wad-{os.geteuid()}-{hashlib.sha256(bytes(state_directory)).hexdigest()[:24]}"


def require_same_user(connection: socket.socket) -> None:
    """Raise `PermissionError` if the peer of `connection` runs as another user."""
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    _, user_id, _ = _CREDENTIALS.unpack(credentials)
    if user_id != os.geteuid():
        raise PermissionError(f"The peer of the recorder's socket has the user id {user_id}.")


def open_connection(socket_name: str, timeout: float) -> socket.socket:
    connection = socket.socket(socket.AF_UNIX)
    try:
        connection.connect(f"\0{socket_name}")
        require_same_user(connection)
    except OSError:
        connection.close()
        raise
    connection.settimeout(timeout)
    return connection


def send_message(
    connection: socket.socket, message: object, descriptors: Sequence[int] = ()
) -> None:
    data = json.dumps(message).encode() + b"\n"
    if descriptors:
        sent_count = socket.send_fds(connection, [data], descriptors)
        data = data[sent_count:]
    if data:
        connection.sendall(data, socket.MSG_NOSIGNAL)


def send_request(
    connection: socket.socket, request: Sequence[object], descriptors: Sequence[int] = ()
) -> Any:
    """Return the response to `request`. Raise `OSError` if the recorder is gone or times out."""
    send_message(connection, request, descriptors)
    data = bytearray()
    while not data.endswith(b"\n"):
        received = connection.recv(_RECEIVE_BUFFER_BYTES)
        if not received:
            raise ConnectionResetError("The recorder closed the connection.")
        data += received
    return json.loads(data)
