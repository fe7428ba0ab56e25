"""Reads the files that a user names when submitting. The path `-` is standard input."""

import functools
import os
from typing import Final

from pureflux.formats.errors import FormatError
from pureflux.formats.jobspec import Jobspec
from pureflux.formats.limits import MAX_DOCUMENT_BYTES

STDIN: Final = "-"


def display_name(path: str) -> str:
    return "standard input" if path == STDIN else path


def read_bytes(path: str, limit: int = MAX_DOCUMENT_BYTES) -> bytes:
    is_file = path != STDIN and os.path.isfile(path)
    data = _read(path, limit) if is_file else _read_stream(path, limit)
    if len(data) > limit:
        raise FormatError(f"{display_name(path)}: larger than the limit of {limit >> 20} MiB")
    return data


def read_text(path: str, limit: int = MAX_DOCUMENT_BYTES) -> str:
    data = read_bytes(path, limit)
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise FormatError(f"{display_name(path)}, line {line}: not UTF-8 text; save it as UTF-8") from None


def read_document(path: str) -> object:
    """Read YAML or JSON."""
    from pureflux.formats import document

    data = read_bytes(path)
    try:
        return document.load(data)
    except FormatError as error:
        raise FormatError(f"{display_name(path)}: {error}") from None


def read_jobspec(path: str) -> Jobspec:
    document = read_document(path)
    try:
        return Jobspec(document)
    except FormatError as error:
        raise FormatError(f"{display_name(path)}: {error}") from None


def _read(source: str | int, limit: int) -> bytes:
    with open(source, "rb", closefd=source != 0) as file:
        return file.read(limit + 1)


@functools.cache
def _read_stream(path: str, limit: int) -> bytes:
    """A sweep may build many jobspecs from a pipe, which can be read only once."""
    return _read(0 if path == STDIN else path, limit)
