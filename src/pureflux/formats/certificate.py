"""A CURVE key pair as a ZeroMQ secret certificate, which is written in ZPL (ZeroMQ's RFC 4)."""

import re
from collections.abc import Mapping
from typing import Final

from msgspec import Struct

from pureflux.formats.errors import FormatError

MAX_BYTES: Final = 1 << 16

_NAME = re.compile(r"[A-Za-z0-9$\-_@.&+/]+")
# Outside quotes, # starts a comment.
_PROPERTY = re.compile(rf"""(\s*)({_NAME.pattern})\s*(?:=\s*(?:(["'])(.*?)\3\s*|([^#]*)))?(?:#.*)?""")
_Z85_KEY = re.compile(r"[0-9a-zA-Z.\-:+=^!/*?&<>()\[\]{}@%$#]{40}")


class Certificate(Struct, frozen=True):
    """The keys are in Z85."""

    public_key: str
    secret_key: str
    metadata: Mapping[str, str] = {}


def encode(certificate: Certificate) -> bytes:
    lines = [
        "#  ZeroMQ CURVE **Secret** Certificate",
        "#  Only its owner may read this file.",
        "",
        "metadata",
    ]
    for name, value in certificate.metadata.items():
        if not _NAME.fullmatch(name):
            raise FormatError(f"the metadata key {name!r} must be made of letters, digits and $-_@.&+/")
        if not value.isprintable() or '"' in value or len(name + value) > 200:
            raise FormatError(f'the metadata {name!r} must be one line of up to 200 characters, with no "')
        lines.append(f'    {name} = "{value}"')
    lines += "curve", f'    public-key = "{certificate.public_key}"'
    lines += f'    secret-key = "{certificate.secret_key}"', ""
    return "\n".join(lines).encode()


def decode(data: bytes) -> Certificate:
    """No error quotes the file, which is secret."""
    if len(data) > MAX_BYTES:
        raise FormatError(f"it is larger than {MAX_BYTES >> 10} KiB")
    sections: dict[str, dict[str, str]] = {}
    section: dict[str, str] = {}
    for number, line in enumerate(data.decode("utf-8-sig", errors="replace").splitlines(), 1):
        if line.lstrip()[:1] in ("", "#"):
            continue
        if not (match := _PROPERTY.fullmatch(line)):
            raise FormatError(f"line {number} is neither a section nor NAME = VALUE")
        indent, name, quote, quoted, bare = match.groups()
        if indent:
            section[name] = quoted if quote else (bare or "").strip()
        else:
            section = sections.setdefault(name, {})
    keys = sections.get("curve", {})
    for name in ("public-key", "secret-key"):
        if name not in keys:
            raise FormatError(f"it has no {name}")
        if not _Z85_KEY.fullmatch(keys[name]):
            raise FormatError(f"its {name} is not 40 characters of Z85")
    return Certificate(keys["public-key"], keys["secret-key"], sections.get("metadata", {}))
