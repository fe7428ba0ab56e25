"""Flux Standard Duration (RFC 23): a number of seconds, or a number with ms, s, m, h or d."""

import math
import re

from pureflux.formats.errors import FormatError, shown

_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_DECIMAL = r"(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:[eE][+-]?[0-9]++)?"
_HEXADECIMAL = r"(?i:0x(?:[0-9a-f]++\.?[0-9a-f]*+|\.[0-9a-f]++)(?:p[+-]?[0-9]++)?)"
_DURATION = rf"(?:({_HEXADECIMAL})|({_DECIMAL}))(ms|s|m|h|d)?"


def decode(text: str) -> float:
    """The seconds that a duration stands for; `inf` is infinity."""
    spelling = text.strip().removeprefix("+")
    if spelling.lower() in ("inf", "infinity"):
        return math.inf
    parts = re.fullmatch(_DURATION, spelling, re.ASCII)
    if parts is None:
        raise FormatError(
            f"invalid duration {shown(text)}: write one number, zero or more, "
            "and a unit of ms, s, m, h or d, as in 90s or 1.5h"
        )
    hexadecimal, decimal, unit = parts.groups()
    try:
        number = float.fromhex(hexadecimal) if hexadecimal else float(decimal)
    except OverflowError:
        number = math.inf
    seconds = number / 1000 if unit == "ms" else number * _SECONDS[unit or "s"]
    if seconds == math.inf:
        raise FormatError(f"invalid duration {shown(text)}: it is too large; write inf for no limit")
    return seconds


def encode(seconds: float) -> str:
    """Write a duration so that it reads back exactly, in the largest unit that needs few digits."""
    if not seconds >= 0:
        raise FormatError(f"invalid duration {shown(seconds)}: it must be zero or more")
    if seconds == math.inf:
        return "inf"
    for unit, length in _SECONDS.items():
        number = round(seconds / length, 2)
        if number >= 1 and number * length == seconds:
            return _shortest(number) + unit
    return _shortest(abs(seconds)) + "s"


def approximate(seconds: float, digits: int) -> str:
    """Write a duration for people, with so many significant digits."""
    unit = next((unit for unit, length in _SECONDS.items() if seconds >= length), "ms")
    number = seconds * 1000 if unit == "ms" else seconds / _SECONDS[unit]
    return _shortest(float(f"{number:.{digits}g}")) + unit


def _shortest(number: float) -> str:
    return repr(float(number)).removesuffix(".0")
