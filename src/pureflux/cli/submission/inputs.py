"""The input lists of flux bulksubmit, and their combinations."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Final

from msgspec import Struct

from pureflux.client import files
from pureflux.formats.errors import FormatError, shown

MAX_INPUT_BYTES: Final = 1 << 30

_DELIMITERS: Final = (":::", ":::+", "::::", "::::+")


class InputList(Struct, frozen=True):
    items: Sequence[str]
    #: A linked list makes no combinations: each job takes its next item, from the start again if need be.
    linked: bool = False


def split_arguments(arguments: list[str], separator: str) -> tuple[list[str], list[InputList]]:
    """Return the command, and the lists that follow it; if there are none, that on standard input."""
    starts = [index for index, word in enumerate(arguments) if word in _DELIMITERS]
    if not starts:
        return arguments, [InputList(_read(files.STDIN, separator))]
    lists = []
    for start, end in itertools.pairwise([*starts, len(arguments)]):
        delimiter, *items = arguments[start:end]
        if delimiter.startswith("::::"):
            if len(items) != 1:
                raise FormatError(f"{delimiter} takes one file, not {len(items)}; repeat it before each")
            items = _read(items[0], separator)
        else:
            _check_text(items)
        lists.append(InputList(items, linked=delimiter.endswith("+")))
    if all(inputs.linked for inputs in lists):
        raise FormatError("a linked list needs another to be linked to; leave the + off the first")
    return arguments[: starts[0]], lists


def combinations(lists: list[InputList]) -> Iterator[Sequence[str]]:
    """One item of each list, in their order, for each job. The last list changes fastest."""
    crossed = itertools.product(*(inputs.items for inputs in lists if not inputs.linked))
    linked = [(position, inputs.items) for position, inputs in enumerate(lists) if inputs.linked]
    for number, combination in enumerate(crossed):
        chosen = list(combination)
        for position, items in linked:
            chosen.insert(position, items[number % len(items)])
        yield chosen


def _read(path: str, separator: str) -> list[str]:
    text = files.read_text(path, MAX_INPUT_BYTES)
    if separator.lower() == "none":
        items = text.split()
    else:
        separator = _unescaped(separator)
        if "\0" not in separator and "\r" not in separator:
            text = text.replace("\r\n", "\n")
            text = text if "\n" in separator else text.removesuffix("\n")
        items = list(filter(None, text.split(separator)))
    if "\0" in text and any("\0" in item for item in items):
        raise FormatError(
            f"{files.display_name(path)}: an input holds a NUL; to split there, use --sep='\\0'"
        )
    return items


def _unescaped(separator: str) -> str:
    """Python's escapes, such as \\t and \\0, stand for their characters."""
    try:
        if text := separator.encode("latin-1", "backslashreplace").decode("unicode_escape"):
            return text
    except UnicodeDecodeError:
        pass
    raise FormatError(
        f"--sep: {shown(separator)} is no separator; write text, an escape such as \\t, or none"
    )


def _check_text(items: list[str]) -> None:
    for item in items:
        try:
            item.encode()
        except UnicodeEncodeError:
            raise FormatError(f"the input {shown(item)} is not UTF-8; convert it or leave it out") from None
