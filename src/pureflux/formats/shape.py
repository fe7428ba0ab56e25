"""Resource shapes (RFC 46), such as `node=2/slot=4/[core=8;gpu]`: a jobspec's resources in one line."""

import math
import re
from typing import Any, NoReturn

import msgspec

from pureflux.formats import count
from pureflux.formats.errors import FormatError, column_error, shown
from pureflux.formats.limits import MAX_DEPTH, MAX_DIGITS, MAX_LINE_LENGTH, MAX_VERTICES

_SPACE = re.compile(r"\s*")
_WORD = re.compile(r"""[^\s\[\]{}/;,:="']+""")
_QUOTED = re.compile(r""""(?:[^"\\]|\\.)*+"|'[^']*+'""")
_COUNT = re.compile(r"\[[^\[\]{}/;]*\]|[^\s\[\]{}/;]+")
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]*+)(\.[0-9]++)?([eE][+-]?[0-9]++)?")
_CONSTANTS = {"true": True, "false": False, "null": None}


def parse(text: str, *, default_label: str = "default", expand_ranges: bool = True) -> list[dict[str, Any]]:
    """The RFC 14 resources that a shape stands for. Keys in braces are kept, whatever they are.

    A lone slot without a label gets `default_label`. A range becomes a mapping with `min`, as in
    RFC 46's examples, or without `expand_ranges` stays the string that it was written as.
    """
    if len(text) > MAX_LINE_LENGTH:
        raise FormatError(f"a shape has at most {MAX_LINE_LENGTH} characters")
    return _Parser(text, default_label, expand_ranges).shape()


class _Parser:
    """Recursive descent; each method reads one rule of the grammar at the current position."""

    def __init__(self, text: str, default_label: str, expand_ranges: bool) -> None:
        self._text = text
        self._default_label = default_label
        self._expand_ranges = expand_ranges
        self._position = 0
        self._vertices = 0
        self._slots = 0
        self._first_unlabelled: int | None = None
        self._labels: set[str] = set()

    def shape(self) -> list[dict[str, Any]]:
        resources = self._list(1)
        if self._peek() == ";":
            self._fail("put resources that stand side by side in brackets, as in slot/[core;gpu]")
        if self._peek():
            self._fail("expected '/' or the end of the shape")
        if self._slots > 1 and self._first_unlabelled is not None:
            self._fail("with several slots, each needs a label, as in slot{name}", self._first_unlabelled)
        return resources

    def _list(self, depth: int) -> list[dict[str, Any]]:
        if not self._accept("["):
            return [self._vertex(depth)]
        vertices = [self._vertex(depth)]
        while self._accept(";"):
            vertices.append(self._vertex(depth))
        self._expect("]", "expected ';' and another resource, or ']'")
        return vertices

    def _vertex(self, depth: int) -> dict[str, Any]:
        self._check_depth(depth)
        self._vertices += 1
        if self._vertices > MAX_VERTICES:
            self._fail(f"a shape lists at most {MAX_VERTICES} resources")
        start = self._here()
        vertex: dict[str, Any] = {"type": self._string("expected a type of resource, such as node or core")}
        vertex["count"] = self._count() if self._accept("=") else 1
        if vertex["type"] == "slot":
            self._slot_braces(vertex, start)
        elif self._accept("{") and not self._accept("}"):
            self._items(vertex, 1, of_vertex=True)
        if self._accept("/"):
            vertex["with"] = self._list(depth + 1)
        elif vertex["type"] == "slot":
            self._fail("expected '/' and what the slot holds, as in slot=4/core")
        return vertex

    def _count(self) -> object:
        start = self._here()
        text = self._match(_COUNT) or self._fail("expected a count, such as 4, 2-8 or 2+")
        try:
            parsed = count.parse(text)
        except FormatError as error:
            self._fail(_count_hint(text) or str(error), start)
        if text.strip("[]").isdigit():
            return parsed.minimum
        return (count.range_mapping(text) if self._expand_ranges else None) or text.strip("[]")

    def _slot_braces(self, slot: dict[str, Any], start: int) -> None:
        self._slots += 1
        if not self._accept("{") or self._accept("}"):
            slot["label"] = self._default_label
            if self._first_unlabelled is None:
                self._first_unlabelled = start
            return
        start = self._here()
        problem = "a slot's braces begin with its label alone, as in slot{name} or slot{name,-x}"
        is_flag = self._peek() in ("+", "-")
        slot["label"] = label = self._string(problem)
        if is_flag or self._peek() == ":":
            self._fail(problem, start)
        if label in self._labels:
            self._fail(f"another slot has the label {shown(label)}; choose a new one", start)
        self._labels.add(label)
        if self._accept(","):
            self._items(slot, 1, of_vertex=True)
        else:
            self._expect("}", "expected ',' or '}'")

    def _items(self, mapping: dict[str, Any], depth: int, *, of_vertex: bool) -> None:
        """Read items into `mapping`, up to and with the closing brace."""
        while True:
            start = self._here()
            flag = False if self._accept("-") else True if self._accept("+") else None
            abbreviated = of_vertex and self._peek() == "x"
            key = self._string("expected a key, as in {unit:GB} or {-x}")
            if abbreviated and key == "x":
                key = "exclusive"
            if of_vertex and key in ("type", "count", "with"):
                self._fail(f"{key!r} does not go in braces; write type=count/children", start)
            if key in mapping:
                self._fail(f"{shown(key)} is given twice", start)
            mapping[key] = self._value(depth) if flag is None and self._accept(":") else flag is not False
            if not self._accept(","):
                self._expect(
                    "}", "expected ',' or '}'; write key:value, and quote a value with special characters"
                )
                return

    def _value(self, depth: int) -> object:
        self._check_depth(depth)
        if self._accept("{"):
            mapping: dict[str, Any] = {}
            if not self._accept("}"):
                self._items(mapping, depth + 1, of_vertex=False)
            return mapping
        if self._accept("["):
            return [] if self._accept("]") else self._array(depth + 1)
        start = self._here()
        quoted = self._peek() in ("'", '"')
        word = self._string("expected a value")
        if quoted:
            return word
        number = _NUMBER.fullmatch(word)
        if number is None:
            return _CONSTANTS.get(word, word)
        if not math.isfinite(float(word)) or (number.lastindex is None and len(word) > MAX_DIGITS):
            self._fail("this number is too large; quote it if it is text", start)
        return int(word) if number.lastindex is None else float(word)

    def _array(self, depth: int) -> list[object]:
        items = [self._value(depth)]
        while self._accept(","):
            items.append(self._value(depth))
        self._expect("]", "expected ',' or ']'")
        return items

    def _string(self, problem: str) -> str:
        start = self._here()
        if self._peek() not in ("'", '"'):
            return self._match(_WORD) or self._fail(problem)
        quoted = self._match(_QUOTED) or self._fail("this quote is never closed")
        try:
            return quoted[1:-1] if quoted[0] == "'" else msgspec.json.decode(quoted, type=str)
        except (msgspec.DecodeError, UnicodeError):
            self._fail("a string in double quotes follows JSON's rules; write a backslash as \\\\", start)

    def _check_depth(self, depth: int) -> None:
        if depth > MAX_DEPTH:
            self._fail(f"nested deeper than the limit of {MAX_DEPTH} levels")

    def _here(self) -> int:
        """Skip white space, and return the position after it."""
        self._match(_SPACE)
        return self._position

    def _peek(self) -> str:
        position = self._here()
        return self._text[position : position + 1]

    def _accept(self, character: str) -> bool:
        found = self._peek() == character
        self._position += found
        return found

    def _expect(self, character: str, problem: str) -> None:
        if not self._accept(character):
            self._fail(problem)

    def _match(self, pattern: re.Pattern[str]) -> str:
        found = pattern.match(self._text, self._position)
        if found is None:
            return ""
        self._position = found.end()
        return found[0]

    def _fail(self, problem: str, position: int | None = None) -> NoReturn:
        raise column_error(
            "shape", self._text, self._here() if position is None else position, problem
        ) from None


def _count_hint(text: str) -> str | None:
    """The fix for the two usual ways in which something else ends up in a count."""
    if re.search(",[A-Za-z]", text):
        return "separate resources with ';', as in [core=2;gpu]"
    if amount := re.fullmatch(r"([0-9]{1,9}\+?)([A-Za-z]{1,3})", text):
        return f"a unit goes in braces, as in memory={amount[1]}{{unit:{amount[2]}}}"
    return None
