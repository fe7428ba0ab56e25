"""Sets of ids (RFC 22), such as `0-3,7`. A set is an int: bit n is set when id n is a member."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain

from pureflux.formats.errors import FormatError, shown
from pureflux.formats.limits import MAX_DIGITS, MAX_ID

_ONES = re.compile("1+")
_FEW_RANGES = 16


def decode(text: str) -> int:
    """Read an idset string into a mask."""
    ranges = decode_ranges(text)
    if ranges and ranges[-1][-1] > MAX_ID:
        raise _invalid(text, f"the largest id allowed is {MAX_ID}")
    return from_ranges(ranges)


def decode_ranges(text: str) -> list[range]:
    """Read an idset string into ascending ranges, whose ids may be too large for a mask."""
    body = text[1:-1] if text.startswith("[") and text.endswith("]") else text
    if not body:
        return []
    ranges = []
    floor = 0
    for item in body.split(","):
        first, hyphen, last = item.partition("-")
        start = _decode_id(first, text)
        end = _decode_id(last, text) if hyphen else start
        if start < floor or end < start:
            raise _invalid(text, f"{shown(item)} is out of order; list each id once, in ascending order")
        floor = end + 1
        ranges.append(range(start, floor))
    return ranges


def encode(mask: int, *, brackets: bool = False) -> str:
    """Write a mask as an idset string. `brackets` puts them around a set of two or more ids."""
    if not mask:
        return ""
    low = mask & -mask
    if low == mask:
        return str(mask.bit_length() - 1)
    if (mask + low) & mask:
        text = encode_ranges(runs(mask))
    else:
        text = f"{low.bit_length() - 1}-{mask.bit_length() - 1}"
    return f"[{text}]" if brackets else text


def encode_ranges(ranges: Iterable[range]) -> str:
    """Write ascending ranges as an idset string."""
    return ",".join([f"{r.start}-{r[-1]}" if r[-1] > r.start else str(r.start) for r in joined(ranges)])


def joined(ranges: Iterable[range]) -> list[range]:
    """Ascending ranges, with those that touch made one."""
    result: list[range] = []
    for run in ranges:
        if result and result[-1].stop == run.start:
            result[-1] = range(result[-1].start, run.stop)
        else:
            result.append(run)
    return result


def runs(mask: int) -> Iterator[range]:
    """The stretches of consecutive ids, ascending."""
    if not mask:
        return
    low = mask & -mask
    first = low.bit_length() - 1
    if not (mask + low) & mask:
        yield range(first, mask.bit_length())
        return
    # Scanning the digits is linear, where clearing one run at a time copies the mask for each.
    for ones in _ONES.finditer(bin(mask >> first)[:1:-1]):
        yield range(first + ones.start(), first + ones.end())


def ids(mask: int) -> Iterator[int]:
    """The members, ascending."""
    return chain.from_iterable(runs(mask))


def from_ids(members: Iterable[int]) -> int:
    """The mask of some ids, given in any order."""
    members = list(members)
    if not members:
        return 0
    least, most = min(members), max(members)
    if least < 0 or most > MAX_ID:
        raise FormatError(f"id {shown(least if least < 0 else most)} is not between 0 and {MAX_ID}")
    bits = bytearray(most // 8 + 1)
    for member in members:
        bits[member >> 3] |= 1 << (member & 7)
    return int.from_bytes(bits, "little")


def from_ranges(ranges: list[range]) -> int:
    """The mask of some ranges of consecutive ids, given in any order."""
    if len(ranges) <= _FEW_RANGES:
        mask = 0
        for run in ranges:
            mask |= ((1 << len(run)) - 1) << run.start
        return mask
    digits = bytearray(b"0") * (max(run.stop for run in ranges) + 1)
    for run in ranges:
        digits[run.start : run.stop] = b"1" * len(run)
    return int(digits[::-1], 2)


def portion(mask: int, place: int, among: int, *, at_least_one: bool = False) -> int:
    """Part `place` of `among` even parts. With `at_least_one`, parts overlap if members are too few."""
    first, end = (mask.bit_count() * index // among for index in (place, place + 1))
    return lowest(mask, max(end, first + at_least_one)) ^ lowest(mask, first)


def lowest(mask: int, n: int) -> int:
    """The mask of the n lowest members, or of all if there are fewer."""
    if n <= 0:
        return 0
    low = mask & -mask
    if n == 1:
        return low
    if n >= mask.bit_count():
        return mask
    consecutive = (low << n) - low
    if mask & consecutive == consecutive:
        return consecutive
    too_short, enough = low.bit_length(), mask.bit_length()
    while enough - too_short > 1:
        middle = (too_short + enough) // 2
        if (mask & ((1 << middle) - 1)).bit_count() >= n:
            enough = middle
        else:
            too_short = middle
    return mask & ((1 << enough) - 1)


def _decode_id(digits: str, text: str) -> int:
    if not (digits.isascii() and digits.isdigit()):
        raise _invalid(text, "write whole numbers and ranges between commas, without spaces, as in 0-3,7")
    if len(digits) > MAX_DIGITS:
        raise _invalid(text, f"an id has at most {MAX_DIGITS} digits")
    if digits[0] == "0" and len(digits) > 1:
        raise _invalid(text, f"write {digits} without its leading zero")
    return int(digits)


def _invalid(text: str, problem: str) -> FormatError:
    return FormatError(f"invalid idset {shown(text)}: {problem}")
