"""The contexts of the events that hold a job's input and output (RFC 24)."""

from binascii import a2b_base64, b2a_base64
from collections.abc import Mapping
from typing import Any

from pureflux.formats import values
from pureflux.formats.errors import FormatError, shown
from pureflux.formats.limits import MAX_REPEATED_OUTPUT_BYTES


def header_context(counts: Mapping[str, int]) -> dict[str, Any]:
    """The context of the `header` event, given how many streams of each name there are."""
    return {"version": 1, "encoding": dict.fromkeys(counts, "UTF-8"), "count": dict(counts), "options": {}}


def data_context(stream: str, rank: str, data: bytes, eof: bool = False) -> dict[str, Any]:
    """The context of a `data` event. Text is kept as it is, and other bytes as base64."""
    context: dict[str, Any] = {"stream": stream, "rank": rank}
    if data:
        text = values.as_text(data)
        if text is None:
            context["encoding"] = "base64"
            text = b2a_base64(data, newline=False).decode()
        context["data"] = text
    if eof:
        context["eof"] = True
    return context


def data_of(context: Mapping[str, Any], default_encoding: str = "UTF-8") -> bytes:
    """The bytes that a `data` event stands for. `default_encoding` is its stream's, from the header."""
    text = values.text(context.get("data", ""), ("context", "data"))
    encoding = context.get("encoding", default_encoding)
    if encoding not in ("UTF-8", "utf-8", "base64"):
        values.refuse(("context", "encoding"), f"must be 'UTF-8' or 'base64', not {shown(encoding)}")
    try:
        data = a2b_base64(text, strict_mode=True) if encoding == "base64" else text.encode()
    except ValueError:
        raise FormatError(f"context.data: is not valid {encoding}") from None
    if "repeat" not in context:
        return data
    most = MAX_REPEATED_OUTPUT_BYTES // max(len(data), 1)
    return data * values.whole(context["repeat"], ("context", "repeat"), 1, most)
