"""How brokers prove themselves to each other, and keep their traffic private (RFC 12)."""

import errno
import os
from typing import Final, Protocol, Self

import zmq
from zmq.utils import z85

from pureflux.formats.certificate import Certificate
from pureflux.formats.errors import FormatError

_KERBEROS_NAME: Final = 2  # ZMQ_GSSAPI_NT_KRB5_PRINCIPAL, which pyzmq does not export


class Mechanism(Protocol):
    name: str
    #: What to check when a handshake fails.
    advice: str
    #: The ZAP status that makes ZeroMQ turn a peer away.
    refusal: bytes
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
    advice = "do both use the same certificate?"
    refusal = b"400"

    def __init__(self, public_key: str, secret_key: str) -> None:
        self.identity = public_key
        self.known: set[str] = set()
        self._secret_key = secret_key

    @classmethod
    def generate(cls) -> Self:
        return cls(*(key.decode() for key in zmq.curve_keypair()))

    @classmethod
    def certified(cls, certificate: Certificate) -> Self:
        try:
            public_key = zmq.curve_public(certificate.secret_key.encode()).decode()
        except zmq.ZMQError:
            raise FormatError("its secret-key is not a key") from None
        if public_key != certificate.public_key:
            raise FormatError("its public-key and secret-key do not belong together")
        return cls(public_key, certificate.secret_key)

    def secure_server(self, socket: "zmq.Socket[bytes]") -> None:
        socket.curve_server = True
        socket.curve_secretkey = self._secret_key.encode()

    def secure_client(self, socket: "zmq.Socket[bytes]", parent_identity: str) -> None:
        socket.curve_publickey = self.identity.encode()
        socket.curve_secretkey = self._secret_key.encode()
        socket.curve_serverkey = parent_identity.encode()

    def admits(self, credentials: list[bytes]) -> bool:
        return z85.encode(credentials[0]).decode() in self.known


class Gssapi:
    """Every broker is the same Kerberos principal. ZeroMQ encrypts the traffic unless it is told not to."""

    name = "GSSAPI"
    # libzmq 4.3's GSSAPI server admits a peer on any valid status, even 400. On an invalid one it hangs up.
    refusal = b"no"

    def __init__(self, principal: str) -> None:
        if not zmq.has("gssapi"):
            raise OSError(
                errno.ENOTSUP,
                f'tbon.security is "gssapi", but the ZeroMQ library on {os.uname().nodename} was built'
                " without it, as the one in pyzmq's wheel is; use a pyzmq linked to the system's library",
            )
        self.advice = f"do both have the key of {principal} in KRB5_KTNAME and KRB5_CLIENT_KTNAME?"
        self.identity = principal
        self.known: set[str] = set()

    def secure_server(self, socket: "zmq.Socket[bytes]") -> None:
        socket.gssapi_server = True
        self._name_ourselves(socket)

    def secure_client(self, socket: "zmq.Socket[bytes]", parent_identity: str) -> None:
        socket.gssapi_service_principal_nametype = _KERBEROS_NAME
        socket.gssapi_service_principal = parent_identity.encode()
        self._name_ourselves(socket)

    def admits(self, credentials: list[bytes]) -> bool:
        return credentials[0].decode(errors="replace") in self.known

    def _name_ourselves(self, socket: "zmq.Socket[bytes]") -> None:
        socket.gssapi_principal_nametype = _KERBEROS_NAME
        socket.gssapi_principal = self.identity.encode()
