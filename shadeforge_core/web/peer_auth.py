"""Rejecting the other users of a shared machine, who can also connect to the loopback address."""

import os
import socket
from contextlib import suppress
from pathlib import Path
from typing import Any

FORBIDDEN_RESPONSE = (
    b"HTTP/1.0 403 Forbidden\r\n\r\nThis page belongs to another user of this machine.\n"
)
SOCKET_TABLE_PATHS = (Path("/proc/net/tcp"), Path("/proc/net/tcp6"))


class SameUserSocket(socket.socket):
    """A listener that accepts only root and this user, which includes this user's SSH tunnel.

    Only Linux exposes the peer's user id. Other systems accept every local connection.
    """

    def accept(self) -> tuple[socket.socket, Any]:
        connection, address = super().accept()
        if _is_trusted_peer(address[1], self.getsockname()[1]):
            return connection, address
        with connection, suppress(OSError):
            connection.send(FORBIDDEN_RESPONSE)
        raise ConnectionAbortedError  # asyncio ignores this error and continues to listen


def _is_trusted_peer(client_port: int, server_port: int) -> bool:
    client_suffix, server_suffix = f":{client_port:04X}", f":{server_port:04X}"
    for table_path in SOCKET_TABLE_PATHS:
        with suppress(OSError):
            for line in table_path.read_text().splitlines():
                if client_suffix not in line:
                    continue
                _, local, remote, _, _, _, _, user_id, _, inode, *_ = line.split()
                # The kernel lists a closed socket with user id 0 and inode 0.
                is_trusted = inode != "0" and int(user_id) in (0, os.getuid())
                is_peer = local.endswith(client_suffix) and remote.endswith(server_suffix)
                if is_peer and not is_trusted:
                    return False
    return True
