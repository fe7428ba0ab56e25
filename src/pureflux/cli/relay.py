"""flux relay"""

import contextlib
import os
import socket
import sys
import threading

from pureflux.cli.parsing import Parser
from pureflux.protocol.connection import LOCAL_SCHEME, connect

_READ_BYTES = 1 << 18


def main(argv: list[str]) -> int:
    parser = Parser("flux relay", "Join standard input and output to a broker's socket, for ssh:// URIs.")
    parser.add_argument("path", metavar="PATH")
    broker = connect(LOCAL_SCHEME + parser.parse_args(argv).path)
    threading.Thread(target=_send_input, args=(broker,), daemon=True).start()
    data = b"\0"  # the broker's word that we are admitted
    with contextlib.suppress(ConnectionResetError):
        while data:
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()
            data = broker.recv(_READ_BYTES)
    return 0


def _send_input(broker: socket.socket) -> None:
    with contextlib.suppress(OSError):
        while data := os.read(0, _READ_BYTES):
            broker.sendall(data)
    with contextlib.suppress(OSError):
        broker.shutdown(socket.SHUT_WR)
