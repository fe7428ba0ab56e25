"""Reads a JSON or YAML file as a person saved it, into plain data that JSON can hold."""

import json
import re
from typing import Any

from pureflux.formats import values
from pureflux.formats.errors import FormatError, shown
from pureflux.formats.limits import MAX_DOCUMENT_BYTES, MAX_NESTING

_JSON_TOKEN = r'("(?:[^"\\]++|\\.)*+")(\s*+:)?|[{}]'


class _RepeatedKey(Exception):
    """An object has a key twice."""


def load(data: bytes) -> object:
    """The one document in a file."""
    if len(data) > MAX_DOCUMENT_BYTES:
        raise FormatError(f"the file is larger than the limit of {MAX_DOCUMENT_BYTES >> 20} MiB")
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise FormatError(f"line {line}: this is not UTF-8 text; save the file as UTF-8") from None
    try:
        document = json.loads(text, object_pairs_hook=_unique)
    except json.JSONDecodeError:
        from pureflux.formats import yaml_reader

        document = yaml_reader.read(text)
    except _RepeatedKey:
        raise _repeated_key(text) from None
    except RecursionError:
        raise FormatError(f"nested deeper than the limit of {MAX_NESTING} levels") from None
    except ValueError:
        raise FormatError("a number has thousands of digits; put it in quotes if it is text") from None
    values.check_json(document)
    return document


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = dict(pairs)
    if len(mapping) != len(pairs):
        raise _RepeatedKey
    return mapping


def _repeated_key(text: str) -> FormatError:
    """Find the line of the first repeated key, which the JSON library does not tell."""
    open_objects: list[set[str]] = []
    for token in re.finditer(_JSON_TOKEN, text):
        if token[0] == "{":
            open_objects.append(set())
        elif token[0] == "}":
            open_objects.pop()
        elif token[2]:
            key = json.loads(token[1])
            if key in open_objects[-1]:
                break
            open_objects[-1].add(key)
    line = text.count("\n", 0, token.start()) + 1
    return FormatError(f"line {line}: the key {shown(key)} is given twice; remove one")
