"""Where a task's output is cut into pieces, and how its lines are labelled."""

from typing import Final

#: A longer line is passed on in pieces.
LONGEST_LINE_BYTES: Final = 1 << 20


class Chunker:
    """Holds back an unfinished line or, if not `by_line`, only an unfinished UTF-8 sequence."""

    __slots__ = ("_by_line", "_held")

    def __init__(self, *, by_line: bool) -> None:
        self._by_line = by_line
        self._held = bytearray()

    def feed(self, data: bytes) -> bytes:
        """What may be passed on now."""
        held = self._held
        if not held and data.endswith(b"\n"):
            return data
        searched = len(held)
        held += data
        end = held.rfind(b"\n", searched) + 1
        if not self._by_line or len(held) - end >= LONGEST_LINE_BYTES:
            end = _whole_characters(held)
        ready = bytes(held[:end])
        del held[:end]
        return ready

    def rest(self) -> bytes:
        rest = bytes(self._held)
        self._held.clear()
        return rest


class Labeller:
    """Puts a task's rank before each of its lines."""

    __slots__ = ("_at_start", "_label")

    def __init__(self, rank: int) -> None:
        self._label = b"%d: " % rank
        self._at_start = True

    def label(self, data: bytes) -> bytes:
        if not data:
            return data
        first = self._label if self._at_start else b""
        self._at_start = data.endswith(b"\n")
        return first + data[:-1].replace(b"\n", b"\n" + self._label) + data[-1:]


def _whole_characters(data: bytearray) -> int:
    """The length of the data without a UTF-8 sequence that has begun at its end."""
    for back in range(1, min(len(data), 3) + 1):
        byte = data[-back]
        if byte & 0xC0 != 0x80:
            length = 1 if not 0xC2 <= byte <= 0xF4 else 2 if byte < 0xE0 else 3 if byte < 0xF0 else 4
            return len(data) - back if length > back else len(data)
    return len(data)
