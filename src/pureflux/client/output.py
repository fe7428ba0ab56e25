"""Turns the data events of jobs (RFC 24) back into streams of bytes."""

import io
from collections import deque
from collections.abc import Callable
from typing import Final

from pureflux.formats import stdio
from pureflux.formats.eventlog import Event

#: The longest unfinished line that is held back so that it stays whole.
MAX_HELD_BYTES: Final = 16 << 20


class Destination:
    """A stream that tasks share. Their data comes in pieces, which may start or end inside a line."""

    def __init__(self, write: Callable[[bytes], None]) -> None:
        self._write = write
        self._held: dict[bytes, bytearray] = {}
        #: The label of the last line written, if that line is unfinished.
        self._open_line: bytes | None = None

    def write(self, data: bytes, label: bytes = b"", *, hold: bool = True) -> None:
        """With a label, each line gets it. If `hold`, an unfinished line waits for its end, or `release`."""
        if not label:
            self._write_lines(data, label)
            return
        held = self._held.pop(label, None) or bytearray()
        end = data.rfind(b"\n") + 1 if hold and len(held) < MAX_HELD_BYTES else len(data)
        if end or not hold:
            self._write_lines(b"".join((held, data[:end])), label)
            held.clear()
        held += data[end:]
        if held:
            self._held[label] = held

    def release(self) -> None:
        """Write the unfinished lines, which may be prompts."""
        for label in list(self._held):
            self.write(b"", label, hold=False)

    def end_line(self, prefix: bytes) -> None:
        """Finish the last line, if it is unfinished and has a label with this prefix."""
        if self._open_line and self._open_line.startswith(prefix):
            self._write_lines(b"\n", self._open_line)

    def _write_lines(self, data: bytes, label: bytes) -> None:
        if not data:
            return
        finished = data.endswith(b"\n")
        if label:
            data = data.replace(b"\n", b"\n" + label)
            data = data[: -len(label)] if finished else data
        if self._open_line != label:
            data = (b"" if self._open_line is None else b"\n") + label + data
        self._open_line = None if finished else label
        self._write(data)


class JobOutput:
    """Writes one job's output. With a `prefix`, every line starts with it and the rank of its task."""

    def __init__(
        self, stdout: Destination, stderr: Destination, *, prefix: str | None = None, hold: bool = True
    ) -> None:
        self._destinations = {"stdout": stdout, "stderr": stderr}
        self._prefix = prefix
        self._hold = hold
        self._encodings: dict[str, str] = {}
        self._tail: _Tail | None = None

    def keep_last(self, lines: int, before: float) -> None:
        """Of the output from before a time, write only the last lines, once newer comes or at `release`."""
        self._tail = _Tail(lines, before)

    def update(self, event: Event) -> None:
        context = event.context or {}
        if event.name == "header":
            self._encodings = context.get("encoding", {})
        elif event.name == "data":
            stream, rank = context["stream"], context["rank"]
            data = stdio.data_of(context, self._encodings.get(stream, "UTF-8"))
            if self._tail and event.timestamp < self._tail.before:
                self._tail.add(stream, rank, data)
            else:
                self._end_tail()
                self._write(stream, rank, data, eof=context.get("eof", False))

    def release(self) -> None:
        """Write what is held back. Call it when the output pauses or ends."""
        if self._encodings:
            self._end_tail()
        for destination in self._destinations.values():
            destination.release()

    def end_lines(self) -> None:
        """What follows is from other tasks with the same ranks, and must not continue a labelled line."""
        if self._prefix is not None:
            for destination in self._destinations.values():
                destination.end_line(self._prefix.encode())

    def _end_tail(self) -> None:
        tail, self._tail = self._tail, None
        for stream, rank, line in tail.lines if tail else ():
            self._write(stream, rank, bytes(line), eof=False)

    def _write(self, stream: str, rank: str, data: bytes, eof: bool) -> None:
        label = b"" if self._prefix is None else f"{self._prefix}{rank}: ".encode()
        destination = self._destinations.get(stream) or self._destinations["stderr"]
        destination.write(data, label, hold=self._hold and not eof)


class _Tail:
    def __init__(self, lines: int, before: float) -> None:
        self.before = before
        self.lines: deque[tuple[str, str, bytearray]] = deque(maxlen=lines)
        self._unfinished: dict[tuple[str, str], bytearray] = {}

    def add(self, stream: str, rank: str, data: bytes) -> None:
        for piece in io.BytesIO(data):
            line = self._unfinished.pop((stream, rank), None)
            if line is None:
                line = bytearray()
                self.lines.append((stream, rank, line))
            line += piece
            if not piece.endswith(b"\n"):
                self._unfinished[stream, rank] = line
