"""How brokers prove themselves to each other, and keep their traffic private (RFC 12)."""

from typing import Protocol, Self

import zmq
from zmq.utils import z85


class Mechanism(Protocol):
    name: str
    #: What peers must be told of this broker. It is no secret.
    identity: str
    #: The identities that may connect as children.
    known: set[str]

    def secure_server(self, socket: "zmq.Socket[bytes]") -> None: ...
    def secure_client(self, socket: "zmq.Socket[bytes]", parent_identity: str) -> None: ...
    def admits(self, credentials: list[bytes]) -> bool: ...


class Curve:
    """Keys are in Z85. The public one is the identity."""

    name = "CURVE"

    def __init__(self, public_key: str, secret_key: str) -> None:
        self.identity = public_key
        self.known: set[str] = set()
        self._secret_key = secret_key

    @classmethod
    def generate(cls) -> Self:
        return cls(*(key.decode() for key in zmq.curve_keypair()))

    def secure_server(self, socket: "zmq.Socket[bytes]") -> None:
        socket.curve_server = True
        socket.curve_secretkey = self._secret_key.encode()

    def secure_client(self, socket: "zmq.Socket[bytes]", parent_identity: str) -> None:
        socket.curve_publickey = self.identity.encode()
        socket.curve_secretkey = self._secret_key.encode()
        socket.curve_serverkey = parent_identity.encode()

    def admits(self, credentials: list[bytes]) -> bool:
        return z85.encode(credentials[0]).decode() in self.known
