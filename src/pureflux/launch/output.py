"""A job's standard output and error: from its tasks' pipes to its record (RFC 24) or to files."""

import contextlib
import fcntl
import os
import time
from collections.abc import Callable
from typing import Any, Final

from pureflux.formats import eventlog, size, stdio
from pureflux.launch.chunks import Chunker, Labeller
from pureflux.launch.host import Host, Valve
from pureflux.launch.options import Stream
from pureflux.launch.plan import Severity
from pureflux.launch.wire import OUTPUT, Append

_READ_BYTES: Final = 1 << 16
_FILE_BACKLOG_BYTES: Final = 1 << 20


class OutputLog:
    """The job's guest.output. At most `limit` bytes of each stream are kept."""

    def __init__(self, host: Host, jobid: int, ntasks: int, limit: float) -> None:
        self._host = host
        self._jobid = jobid
        self._limit = limit
        self._totals = {"stdout": 0, "stderr": 0}
        self.post("header", stdio.header_context({"stdout": ntasks, "stderr": ntasks}))

    def post(self, name: str, context: dict[str, Any]) -> None:
        event = eventlog.encode(time.time(), name, context)
        self._host.report(Append(self._jobid, OUTPUT, event), len(event))

    def log(self, severity: Severity, text: str) -> None:
        self.post("log", {"rank": 0, "level": severity, "message": text})

    def write(self, stream: str, rank: int, data: bytes, eof: bool) -> None:
        room = self._limit - self._totals[stream]
        self._totals[stream] += len(data)
        kept = data if len(data) <= room else data[: int(max(room, 0))]
        if kept or eof:
            self.post("data", stdio.data_context(stream, str(rank), kept, eof))
        if len(data) > room >= 0:
            self.log(
                Severity.WARN, f"{stream} will be truncated, {size.encode(int(self._limit))} limit exceeded"
            )

    def close(self) -> None:
        for stream, total in self._totals.items():
            if total > self._limit:
                self.log(Severity.WARN, f"{stream}: {total - int(self._limit)} of {total} bytes truncated")


class OutputFile:
    """An open file, written and closed in worker threads. Only the loop calls its methods."""

    def __init__(self, host: Host, path: str, descriptor: int, on_error: Callable[[str], None]) -> None:
        self.valve = Valve()
        self._host = host
        self._path = path
        self._descriptor = descriptor
        self._on_error = on_error
        self._pending = bytearray()
        self._busy = False
        self._broken = False
        self._on_closed: Callable[[], None] | None = None

    def write(self, data: bytes) -> None:
        if data and not self._broken and not self._on_closed:
            self._pending += data
            self.valve.set(len(self._pending) < _FILE_BACKLOG_BYTES)
            self._continue()

    def close(self, on_closed: Callable[[], None]) -> None:
        if self._on_closed is None:
            self._on_closed = on_closed
            self._continue()

    def _continue(self) -> None:
        if not self._busy and (self._pending or self._on_closed):
            self._busy = True
            data, self._pending, on_closed = self._pending, bytearray(), self._on_closed
            self._host.workers.submit(lambda: self._write_in_thread(data, on_closed))
            self.valve.set(True)

    def _write_in_thread(self, data: bytearray, on_closed: Callable[[], None] | None) -> None:
        problem = None
        try:
            try:
                rest = memoryview(data)
                while rest:
                    rest = rest[os.write(self._descriptor, rest) :]
            finally:
                if on_closed:
                    os.close(self._descriptor)
        except OSError as error:
            problem = f"error writing output file '{self._path}': {error.strerror}"
        self._host.loop.call_soon_threadsafe(self._written, problem, on_closed)

    def _written(self, problem: str | None, on_closed: Callable[[], None] | None) -> None:
        if problem and not self._broken:
            self._broken = True
            self._pending.clear()
            self.valve.set(True)
            self._on_error(problem)
        if on_closed:
            on_closed()
        else:
            self._busy = False
            self._continue()


class Outlet:
    """The end of a pipe that a task writes to, and where its bytes go."""

    __slots__ = (
        "_chunker",
        "_descriptor",
        "_file",
        "_host",
        "_labeller",
        "_log",
        "_rank",
        "_stream",
        "_watched",
    )

    def __init__(
        self, descriptor: int, stream: str, rank: int, file: OutputFile | None, options: Stream
    ) -> None:
        self._descriptor = descriptor
        self._stream = stream
        self._rank = rank
        self._file = file
        self._chunker = Chunker(by_line=options.by_line)
        self._labeller = Labeller(rank) if options.label else None
        self._watched = False

    @property
    def is_open(self) -> bool:
        return self._descriptor >= 0

    def attach(self, host: Host, log: OutputLog) -> None:
        self._host, self._log = host, log
        os.set_blocking(self._descriptor, False)

    def discard(self) -> None:
        """Close an outlet that was never attached."""
        os.close(self._descriptor)

    def drain(self) -> None:
        """Pass on what the pipe holds, however far behind its destination is, and close it."""
        if self.is_open:
            with contextlib.suppress(BlockingIOError):
                if data := os.read(self._descriptor, _READ_BYTES):
                    self._pass_on(self._chunker.feed(data))
                    capacity = fcntl.fcntl(self._descriptor, fcntl.F_GETPIPE_SZ)
                    self._pass_on(self._chunker.feed(os.read(self._descriptor, capacity)))
            self._close()

    def watch(self) -> None:
        """Pass on the task's output as it comes."""
        if self.is_open and not self._watched:
            self._watched = True
            self._host.loop.add_reader(self._descriptor, self._read)

    def _read(self) -> None:
        try:
            data = os.read(self._descriptor, _READ_BYTES)
        except BlockingIOError:
            return
        if not data:
            self._close()
            return
        self._pass_on(self._chunker.feed(data))
        valve = (self._file or self._host).valve
        if not valve.is_open:
            self._host.loop.remove_reader(self._descriptor)
            self._watched = False
            valve.when_open(self.watch)

    def _close(self) -> None:
        if self._watched:
            self._host.loop.remove_reader(self._descriptor)
        os.close(self._descriptor)
        self._descriptor = -1
        self._pass_on(self._chunker.rest(), eof=True)

    def _pass_on(self, data: bytes, *, eof: bool = False) -> None:
        if self._file:
            self._file.write(self._labeller.label(data) if self._labeller else data)
        else:
            self._log.write(self._stream, self._rank, data, eof)
