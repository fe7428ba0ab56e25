"""Job ids (RFC 19): 40 bits of milliseconds, 14 of generator and 10 of sequence, and their spellings."""

import re

from pureflux.formats.errors import FormatError, shown, suggestion

FORMS = ("dec", "hex", "dothex", "f58", "f58plain", "words", "emoji", "kvs")

_SEQUENCE_BITS = 10
_GENERATOR_BITS = 14
_TIMESTAMP_SHIFT = _SEQUENCE_BITS + _GENERATOR_BITS
_SEQUENCES = 1 << _SEQUENCE_BITS
_GENERATORS = 1 << _GENERATOR_BITS
_END = 1 << 64
_LONGEST_SPELLING = 64
_BASE58 = "123456789ABCDEFGHJKLMNPQRSTUVWXYZabcdefghijkmnopqrstuvwxyz"
_HEX = "0123456789abcdef"
_DOTHEX = r"(?:[0-9a-fA-F]{1,4}\.){3}[0-9a-fA-F]{1,4}"


class Generator:
    """Hands out strictly increasing ids, all above `last`. The caller supplies the time."""

    def __init__(self, generator_id: int, last: int = 0) -> None:
        if not 0 <= generator_id < _GENERATORS:
            raise FormatError(f"generator id {generator_id} is not between 0 and {_GENERATORS - 1}")
        self._generator = generator_id << _SEQUENCE_BITS
        # A tick is a timestamp with its sequence number, so a full millisecond spills into the next.
        taken = last + 1 - (timestamp(last) << _TIMESTAMP_SHIFT | self._generator)
        self._next_tick = timestamp(last) * _SEQUENCES + min(max(taken, 0), _SEQUENCES)

    def take(self, elapsed_ms: int, n: int) -> list[int]:
        """The next n ids, `elapsed_ms` after the instance's epoch. A clock that goes back does no harm."""
        first = max(self._next_tick, elapsed_ms * _SEQUENCES)
        if first + n > _END >> _GENERATOR_BITS:
            raise FormatError("job ids have run out: their timestamp holds 34 years")
        self._next_tick = first + n
        return [
            tick // _SEQUENCES << _TIMESTAMP_SHIFT | self._generator | tick % _SEQUENCES
            for tick in range(first, first + n)
        ]


def timestamp(id: int) -> int:
    """The milliseconds between the instance's epoch and the making of an id."""
    return id >> _TIMESTAMP_SHIFT


def encode(id: int, form: str = "f58") -> str:
    """Spell an id in one of FORMS."""
    if not 0 <= id < _END:
        raise FormatError(f"invalid job id {shown(id)}: it must fit in 64 bits, unsigned")
    match form:
        case "f58":
            return "ƒ" + _to_digits(id, _BASE58)
        case "f58plain":
            return "f" + _to_digits(id, _BASE58)
        case "dec":
            return str(id)
        case "hex":
            return hex(id)
        case "dothex":
            return id.to_bytes(8).hex(".", 2)
        case "kvs":
            return "job." + id.to_bytes(8).hex(".", 2)
        case "words":
            import mnemonicode

            return mnemonicode.mnformat(id.to_bytes(8, "little"))
        case "emoji":
            from pureflux.formats.fluid_emoji import EMOJI

            return _to_digits(id, EMOJI)
        case _:
            raise FormatError(f"unknown form of job id {shown(form)}; {suggestion(form, FORMS)}")


def decode(text: str) -> int:
    """Read an id in any of its spellings."""
    spelling = text.strip()
    id = _read(spelling) if len(spelling) <= _LONGEST_SPELLING else None
    if id is None or id >= _END:
        raise FormatError(f"invalid job id {shown(text)}: write it as `flux jobs` shows it, such as f2oLkTLb")
    return id


def _read(spelling: str) -> int | None:
    if "." in spelling:
        groups = spelling.removeprefix("job.")
        if not re.fullmatch(_DOTHEX, groups):
            return None
        return int("".join(group.zfill(4) for group in groups.split(".")), 16)
    if "-" in spelling:
        return _from_words(spelling)
    if spelling.startswith(("ƒ", "f")):
        return _from_digits(spelling[1:], _BASE58)
    if not spelling.isascii():
        from pureflux.formats.fluid_emoji import EMOJI

        # Terminals and chat programs add a variation selector to some emoji.
        return _from_digits(spelling.replace("\ufe0f", ""), EMOJI)
    if spelling.startswith("0x"):
        return _from_digits(spelling[2:].lower(), _HEX)
    return int(spelling) if spelling.isdigit() else None


def _from_words(spelling: str) -> int | None:
    import mnemonicode

    words = [word for word in spelling.lower().split("-") if word]
    if len(words) != 6:
        return None
    phrase = "-".join(words[:3]) + "--" + "-".join(words[3:])
    try:
        data = mnemonicode.mnparse(phrase)
    except ValueError:
        return None
    if len(data) != 8 or mnemonicode.mnformat(data) != phrase:
        return None
    return int.from_bytes(data, "little")


def _to_digits(number: int, alphabet: str) -> str:
    base = len(alphabet)
    digits = ""
    while number >= base:
        digits = alphabet[number % base] + digits
        number //= base
    return alphabet[number] + digits


def _from_digits(digits: str, alphabet: str) -> int | None:
    number = 0
    for digit in digits:
        value = alphabet.find(digit)
        if value < 0:
            return None
        number = number * len(alphabet) + value
    return number if digits else None
