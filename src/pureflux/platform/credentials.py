"""Who is at the other end of a local socket."""

import socket
import struct

_UCRED = struct.Struct("iII")


def peer_userid(stream: socket.socket) -> int:
    return _credentials(stream)[1]


def peer_pid(descriptor: int) -> int:
    with socket.fromfd(descriptor, socket.AF_UNIX, socket.SOCK_STREAM) as stream:
        return _credentials(stream)[0]


def _credentials(stream: socket.socket) -> tuple[int, ...]:
    return _UCRED.unpack(stream.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _UCRED.size))
