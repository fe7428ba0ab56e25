"""The key-value encoding of signature headers (RFC 38): `key NUL type value NUL`, repeated."""

import re
from collections.abc import Mapping
from datetime import UTC, datetime

from pureflux.formats.errors import FormatError, shown
from pureflux.formats.limits import MAX_SIGNATURE_HEADER_BYTES

Value = str | int | float | bool | datetime

_INT64 = range(-(1 << 63), 1 << 63)


def encode(pairs: Mapping[str, Value]) -> bytes:
    """Encode pairs in their order."""
    fields = []
    for key, value in pairs.items():
        text = _encode_value(value)
        if not key or "\0" in key + text:
            raise FormatError(
                f"cannot encode the key {shown(key)}: keys are not empty, and nothing holds a NUL"
            )
        fields.append(f"{key}\0{text}\0")
    return _within_limit("".join(fields).encode())


def decode(data: bytes) -> dict[str, Value]:
    """Decode pairs, each of the type it was written as."""
    try:
        *fields, rest = _within_limit(data).decode().split("\0")
    except UnicodeDecodeError:
        raise FormatError("invalid key-value data: it is not UTF-8") from None
    if rest or len(fields) % 2:
        raise FormatError("invalid key-value data: it ends in the middle of a pair")
    pairs: dict[str, Value] = {}
    for key, field in zip(fields[::2], fields[1::2], strict=True):
        if not key or key in pairs:
            raise FormatError(f"invalid key-value data: the key {shown(key)} is empty or repeated")
        value = _decode_value(field[:1], field[1:])
        if value is None:
            raise FormatError(f"invalid key-value data: {shown(key)} has the malformed value {shown(field)}")
        pairs[key] = value
    return pairs


def _encode_value(value: Value) -> str:
    match value:
        case str():
            return f"s{value}"
        case bool():
            return "btrue" if value else "bfalse"
        case int() if value in _INT64:
            return f"i{value}"
        case float():
            return f"d{value:.6f}"
        case datetime():
            return f"t{value.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}"
        case _:
            raise FormatError(f"cannot encode {shown(value)}: integers have 64 bits")


def _decode_value(kind: str, text: str) -> Value | None:
    match kind:
        case "s":
            return text
        case "b" if text in ("true", "false"):
            return text == "true"
        case "i" if re.fullmatch(r"-?[0-9]{1,19}", text) and int(text) in _INT64:
            return int(text)
        case "d" if re.fullmatch(r"-?(?:[0-9]++(?:\.[0-9]++)?|inf|nan)", text):
            return float(text)
        case "t" if text.endswith("Z"):
            try:
                return datetime.fromisoformat(text)
            except ValueError:
                return None
        case _:
            return None


def _within_limit(data: bytes) -> bytes:
    if len(data) > MAX_SIGNATURE_HEADER_BYTES:
        raise FormatError(f"key-value data exceeds the limit of {MAX_SIGNATURE_HEADER_BYTES} bytes")
    return data
