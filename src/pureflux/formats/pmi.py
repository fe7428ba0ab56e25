"""Lines of the PMI-1 wire protocol (RFC 13): `cmd=NAME key=value ...`."""

from pureflux.formats.errors import FormatError, shown

#: Their values may hold spaces, so they come last and run to the end of the line.
_FREE_TEXT_KEYS = ("value", "msg", "error_msg")


def encode(command: str, **fields: object) -> bytes:
    words = [f"cmd={command}", *(f"{key}={value}" for key, value in fields.items())]
    return " ".join(words).encode(errors="surrogateescape") + b"\n"


def decode(line: bytes) -> dict[str, str]:
    fields = {}
    rest = line.decode(errors="surrogateescape").removesuffix("\n")
    while rest := rest.lstrip(" \t"):
        key, equals, rest = rest.partition("=")
        if not equals or " " in key:
            raise FormatError(f"invalid PMI line {shown(line.decode(errors='replace'))}: expected key=value")
        if key == "msg" and " value=" in rest:  # MPICH 4.0 answers a get with "msg=success value=..."
            fields[key], _, fields["value"] = rest.partition(" value=")
            break
        fields[key], _, rest = (rest, "", "") if key in _FREE_TEXT_KEYS else rest.partition(" ")
    return fields
