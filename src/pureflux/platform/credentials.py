"""Who is at the other end of a local socket."""

import socket
import struct

_UCRED = struct.Struct("iII")


def peer_userid(stream: socket.socket) -> int:
    _pid, userid, _group = _UCRED.unpack(
        stream.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _UCRED.size)
    )
    return int(userid)
