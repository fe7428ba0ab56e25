"""How many of a resource a job accepts (RFC 14): a number, a range (RFC 45) or an idset."""

import re
from bisect import bisect_right
from typing import Any

import msgspec

from pureflux.formats import idset
from pureflux.formats.errors import FormatError, shown, suggestion
from pureflux.formats.limits import MAX_COUNT, MAX_DIGITS, MAX_LINE_LENGTH

_NUMBER = rf"(0|[1-9][0-9]{{0,{MAX_DIGITS - 1}}})"
_RANGE = rf"{_NUMBER}(?:\+|-{_NUMBER})(?::{_NUMBER}(?::([+*^]))?)?"
_KEYS = ("min", "max", "operator", "operand")
_EXAMPLES = "write a number such as 4, a range such as '2-8', '2+' or '2-32:2:*', or a list such as '4,9,16'"


class Count(msgspec.Struct, frozen=True):
    """The accepted counts. Both `minimum` and `maximum` are among them; a `maximum` of None is no end.

    They are `minimum` and what follows from it by `operator` and `operand`, or, if there are
    `spans`, the numbers in those.
    """

    minimum: int
    maximum: int | None
    operator: str = "+"
    operand: int = 1
    spans: tuple[range, ...] = ()

    @property
    def fixed(self) -> bool:
        """Whether just one count is accepted."""
        return self.minimum == self.maximum

    def largest_within(self, n: int) -> int | None:
        """The largest accepted count that is at most n, if there is one."""
        if n < self.minimum:
            return None
        if self.maximum is not None and n >= self.maximum:
            return self.maximum
        if self.spans:
            return min(n, self.spans[bisect_right(self.spans, n, key=lambda span: span.start) - 1][-1])
        if self.operator == "+":
            return n - (n - self.minimum) % self.operand
        if self.operator == "^" and self.operand >= n.bit_length():
            return self.minimum  # even two to that power is too large, and may be too large to compute
        value = self.minimum
        while (following := value * self.operand if self.operator == "*" else value**self.operand) <= n:
            value = following
        return value

    def __contains__(self, n: int) -> bool:
        return self.largest_within(n) == n

    def __str__(self) -> str:
        if self.fixed:
            return str(self.minimum)
        if self.spans:
            return idset.encode_ranges(self.spans)
        bounds = f"{self.minimum}+" if self.maximum is None else f"{self.minimum}-{self.maximum}"
        if self.operator != "+":
            return f"{bounds}:{self.operand}:{self.operator}"
        return bounds if self.operand == 1 else f"{bounds}:{self.operand}"


def parse(value: object) -> Count:
    """Read the `count` of a resource vertex."""
    if type(value) is int:
        return Count(_positive(value, "a count"), value)
    if isinstance(value, dict):
        return _from_mapping(value)
    if not isinstance(value, str):
        raise FormatError(f"{shown(value)} is not a count; {_EXAMPLES}")
    if len(value) > MAX_LINE_LENGTH:
        raise FormatError(f"a count has at most {MAX_LINE_LENGTH} characters")
    mapping = range_mapping(value)
    return _from_idset(value) if mapping is None else _from_mapping(mapping)


def range_mapping(text: str) -> dict[str, Any] | None:
    """RFC 14's mapping for an RFC 45 range, unchecked, or None if the text is no such range."""
    parts = re.fullmatch(_RANGE, text[1:-1] if text.startswith("[") and text.endswith("]") else text)
    if parts is None:
        return None
    minimum, maximum, operand, operator = parts.groups()
    mapping: dict[str, Any] = {"min": int(minimum)}
    if maximum:
        mapping["max"] = int(maximum)
    if maximum or operand:
        mapping |= {"operator": operator or "+", "operand": int(operand or 1)}
    return mapping


def _from_idset(text: str) -> Count:
    if not re.fullmatch(r"\[?[0-9][0-9,-]*\]?", text):
        raise FormatError(f"{shown(text)} is not a count; {_EXAMPLES}")
    spans = idset.joined(idset.decode_ranges(text))
    minimum, maximum = _positive(spans[0].start, "a count"), _positive(spans[-1][-1], "a count")
    return Count(minimum, maximum, spans=tuple(spans) if len(spans) > 1 else ())


def _from_mapping(mapping: dict[Any, Any]) -> Count:
    for key in mapping:
        if key not in _KEYS:
            raise FormatError(f"unknown key {shown(key)}; {suggestion(str(key), _KEYS)}")
    if "min" not in mapping:
        raise FormatError("a range needs 'min', the smallest count that will do")
    if ("operator" in mapping) != ("operand" in mapping):
        raise FormatError("give 'operator' and 'operand' together, or neither")
    minimum = _positive(mapping["min"], "min")
    operator, operand = mapping.get("operator", "+"), _positive(mapping.get("operand", 1), "operand")
    if operator not in ("+", "*", "^"):
        raise FormatError(f"operator must be '+', '*' or '^', not {shown(operator)}")
    if operator != "+" and operand < 2:
        raise FormatError(f"with operator '{operator}', operand must be at least 2, or the count never grows")
    if operator == "^" and minimum < 2:
        raise FormatError("with operator '^', min must be at least 2, or the count never grows")
    endless = Count(minimum, None, operator, operand)
    if "max" not in mapping:
        return endless
    maximum = endless.largest_within(_positive(mapping["max"], "max"))
    if maximum is None:
        raise FormatError(f"max ({mapping['max']}) must be at least min ({minimum})")
    return Count(minimum, minimum) if maximum == minimum else Count(minimum, maximum, operator, operand)


def _positive(value: object, what: str) -> int:
    if type(value) is not int or value < 1:
        raise FormatError(f"{what} must be a whole number, 1 or more, not {shown(value)}")
    if value > MAX_COUNT:
        raise FormatError(f"{what} may be at most {MAX_COUNT}")
    return value
