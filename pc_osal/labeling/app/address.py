"""The app's port and token. They persist, so that an open tab reconnects after a restart."""

import hashlib
import json
import secrets
import socket
from contextlib import suppress
from dataclasses import dataclass

from pc_osal.errors import InputError
from pc_osal.storage.files import get_cache_directory, write_text

LOOPBACK = "127.0.0.1"
_MAX_PORT = 65535


@dataclass(frozen=True)
class Address:
    listener: socket.socket
    token: str

    @property
    def port(self) -> int:
        return self.listener.getsockname()[1]

    @property
    def url(self) -> str:
        return f"http://{LOOPBACK}:{self.port}/{self.token}/"


def bind_address(identity: object, port: int | None) -> Address:
    """Listen on `port`; by default, on the last port of `identity` if it is free.

    `identity` is a JSON value that names the project and the command.
    """
    if port is not None and not 0 <= port <= _MAX_PORT:
        raise InputError(f"`port` must be 0 to {_MAX_PORT}; got {port}.")
    # The user's cache, unlike the project directory, is not shared with other users.
    directory = get_cache_directory() / "app"
    path = directory / f"{hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:32]}.json"
    try:
        last_port, token = json.loads(path.read_bytes())
    except OSError, ValueError:
        last_port, token = 0, secrets.token_hex(16)
    try:
        address = Address(socket.create_server((LOOPBACK, port or last_port)), token)
    except OSError as error:
        if port:
            raise InputError(f"Cannot listen on port {port}: {error.strerror}.") from error
        # Another process has the port, and open tabs may have sent it the token.
        address = Address(socket.create_server((LOOPBACK, 0)), secrets.token_hex(16))
    # Accepted sockets inherit this; otherwise each response's body waits for a delayed ACK.
    address.listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    with suppress(OSError):  # Without the file, a restart has another URL.
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_text(path, json.dumps([address.port, address.token]))
    return address
