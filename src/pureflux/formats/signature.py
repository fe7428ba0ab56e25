"""J, the signed form of a jobspec (RFC 39): `HEADER.PAYLOAD.SIGNATURE`."""

from binascii import a2b_base64, b2a_base64
from typing import Any

import msgspec

from pureflux.formats import keyvalue
from pureflux.formats.errors import FormatError, shown


class Signed(msgspec.Struct, frozen=True):
    """The parts of J. Its `userid` is only a claim until the signature has been verified."""

    header: dict[str, Any]
    payload: bytes
    signature: str

    @property
    def userid(self) -> int:
        return int(self.header["userid"])

    @property
    def mechanism(self) -> str:
        return str(self.header["mechanism"])


def sign_none(payload: bytes, userid: int) -> str:
    """Wrap a payload with the mechanism `none`, which relies on the connection to say who sent it."""
    header = keyvalue.encode({"version": 1, "userid": userid, "mechanism": "none"})
    return b".".join(
        (b2a_base64(header, newline=False), b2a_base64(payload, newline=False), b"none")
    ).decode()


def unwrap(J: str | bytes) -> Signed:
    """Take J apart, without verifying it."""
    parts = (J if isinstance(J, str) else J.decode(errors="replace")).split(".", 3)
    if len(parts) != 3 or "\0" in parts[2]:
        raise FormatError("invalid signed jobspec: it must be HEADER.PAYLOAD.SIGNATURE")
    try:
        encoded_header, payload = (
            a2b_base64(parts[0], strict_mode=True),
            a2b_base64(parts[1], strict_mode=True),
        )
    except ValueError:
        raise FormatError("invalid signed jobspec: its header and payload must be base64") from None
    header = keyvalue.decode(encoded_header)
    for key, kind in (("version", int), ("userid", int), ("mechanism", str)):
        if type(header.get(key)) is not kind:
            raise FormatError(f"invalid signed jobspec: its header needs {key!r}, of type {kind.__name__}")
    if header["version"] != 1:
        raise FormatError(f"invalid signed jobspec: its version must be 1, not {header['version']}")
    return Signed(header, payload, parts[2])


def verify_none(signed: Signed, userid: int) -> None:
    """Refuse J unless it has the mechanism `none` and was made by `userid`, who is known to have sent it."""
    if signed.mechanism != "none":
        raise FormatError(f"the jobspec is signed with {shown(signed.mechanism)}; sign it with 'none'")
    if signed.signature != "none":
        raise FormatError("the signature of the mechanism 'none' must be 'none'")
    if signed.userid != userid:
        raise FormatError(f"the jobspec is signed as user {signed.userid}, but was sent by user {userid}")
