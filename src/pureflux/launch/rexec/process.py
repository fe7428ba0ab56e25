"""One process of the subprocess server, and its pipes."""

import asyncio
import contextlib
import errno
import os
import signal
from collections import deque
from collections.abc import AsyncIterator, Callable
from typing import Any, Final

from pureflux.formats import stdio
from pureflux.launch.chunks import Chunker
from pureflux.platform import processes
from pureflux.protocol import rexec
from pureflux.protocol.rexec import Report

_STREAMS: Final = {"stdout": rexec.STDOUT, "stderr": rexec.STDERR}
_READ_BYTES: Final = 64 << 10
_INPUT_CREDIT_BYTES: Final = 256 << 10
#: A caller that ignores its credit may be this far ahead.
_MOST_INPUT_BYTES: Final = 4 << 20
_MOST_UNSENT_REPORTS: Final = 4
_RETAINED_BYTES: Final = 64 << 10


class Process:
    """It is over once it has exited and its output has ended. Until then it may have one follower.

    `log` is given the output of a process in the background, and is None for any other.
    """

    def __init__(self, order: rexec.Exec, rank: int, log: Callable[[str, bytes], None] | None) -> None:
        self.order = order
        self.pid = 0
        self.status = 0
        self.error: OSError | None = None
        #: Set once it has a pid or an error.
        self.spawned = asyncio.Event()
        self.over: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.followed = False
        self._loop = asyncio.get_running_loop()
        self._rank = str(rank)
        self._log = log
        self._flags = 0
        self._exited = False
        self._doomed = False
        self._reports: deque[Report] = deque()
        self._news = asyncio.Event()
        self._retained: deque[tuple[str, bytes]] = deque()
        self._retained_bytes = 0
        self._outputs: dict[str, tuple[int, Chunker]] = {}
        self._reading = False
        self._stdin: int | None = None
        self._input = bytearray()
        self._input_ended = log is not None
        self._credit = _INPUT_CREDIT_BYTES

    @property
    def retained_output(self) -> list[dict[str, Any]]:
        return [stdio.data_context(stream, self._rank, data) for stream, data in self._retained]

    def began(self, pid: int, pipes: list[int]) -> None:
        """`pipes` are our ends of its standard streams."""
        self.pid, self._stdin = pid, pipes[0]
        for descriptor in pipes:
            os.set_blocking(descriptor, False)
        for stream, descriptor in zip(_STREAMS, pipes[1:], strict=True):
            by_line = self.order.cmd.opts.get(f"{stream}_LINE_BUFFER", "true").lower() != "false"
            self._outputs[stream] = descriptor, Chunker(by_line=by_line)
        self.spawned.set()
        self._feed()
        self._pace()
        if self._doomed:
            self.destroy()

    def failed(self, error: OSError) -> None:
        self.error = error
        self.spawned.set()
        self.over.set_result(None)

    def exited(self, status: int) -> None:
        self.status, self._exited = status, True
        self._conclude()

    def signal(self, signum: int) -> None:
        if self.order.local_flags & rexec.NO_SETPGRP:
            if not self._exited:
                processes.send_signal(self.pid, signum)
            return
        # Listed first: a child that has left the session cannot be told from others once it is an orphan.
        scattered = processes.session_trees(self.pid) if signum == signal.SIGKILL else ()
        for target in (-self.pid, *(process.pid for process in scattered)):
            processes.send_signal(target, signum)

    def destroy(self) -> None:
        """Kill it and its children, now or as soon as it starts."""
        self._doomed = True
        if self.pid and not self.over.done():
            self.signal(signal.SIGKILL)
            for stream in list(self._outputs):
                self._end_output(stream)

    def follow(self, flags: int, first: str) -> AsyncIterator[Report]:
        """Its reports from now on, after one of the type `first`."""
        self.followed, self._flags = True, flags
        if self.pid:
            for stream in [stream for stream in _STREAMS if stream not in self._outputs]:
                self._report_output(stream, b"")
        return self._reports_from(first)

    def unfollow(self) -> None:
        self.followed, self._flags = False, 0
        self._reports.clear()
        self._pace()

    def write(self, data: bytes, eof: bool) -> None:
        if self._input_ended:
            return
        if len(self._input) + len(data) > _MOST_INPUT_BYTES:
            self.error = OSError(errno.EOVERFLOW, "more was written to stdin than the credit allows")
            self._input_ended = True
            self.destroy()
            return
        self._input += data
        self._input_ended = eof
        if self.pid:
            self._feed()

    async def _reports_from(self, first: str) -> AsyncIterator[Report]:
        await self.spawned.wait()
        if self.pid:
            yield Report(first, self.pid, cmd=self.order.cmd if first == "attached" else None)
        while self._reports or not self.over.done():
            if self._credit and self._flags & rexec.WRITE_CREDIT:
                credit, self._credit = self._credit, 0
                yield Report("add-credit", channels={"stdin": credit})
            elif self._reports:
                yield self._reports.popleft()
            else:
                self._pace()
                self._news.clear()
                await self._news.wait()
        if self.error:
            raise self.error
        yield Report("finished", status=self.status)

    def _feed(self) -> None:
        taken = len(self._input)  # what it no longer reads is dropped, lest it hold up a caller's other ranks
        if self._stdin is not None:
            self._loop.remove_writer(self._stdin)
            try:
                taken = os.write(self._stdin, self._input)
            except BlockingIOError:
                taken = 0
            except BrokenPipeError:
                self._close_stdin()
        del self._input[:taken]
        self._credit += taken
        self._news.set()
        if self._input and self._stdin is not None:
            self._loop.add_writer(self._stdin, self._feed)
        elif self._input_ended:
            self._close_stdin()

    def _close_stdin(self) -> None:
        if self._stdin is not None:
            self._loop.remove_writer(self._stdin)
            os.close(self._stdin)
            self._stdin = None

    def _pace(self) -> None:
        if (reading := len(self._reports) < _MOST_UNSENT_REPORTS) != self._reading:
            self._reading = reading
            for stream, (descriptor, _) in self._outputs.items():
                if reading:
                    self._loop.add_reader(descriptor, self._read, stream)
                else:
                    self._loop.remove_reader(descriptor)

    def _read(self, stream: str) -> None:
        descriptor, chunker = self._outputs[stream]
        with contextlib.suppress(BlockingIOError):
            if data := os.read(descriptor, _READ_BYTES):
                self._pass_on(stream, chunker.feed(data))
            else:
                self._end_output(stream)
            self._pace()

    def _end_output(self, stream: str) -> None:
        descriptor, chunker = self._outputs.pop(stream)
        self._loop.remove_reader(descriptor)
        os.close(descriptor)
        self._pass_on(stream, chunker.rest())
        self._report_output(stream, b"")
        self._conclude()

    def _pass_on(self, stream: str, data: bytes) -> None:
        if not data:
            return
        self._report_output(stream, data)
        if self._log:
            self._log(stream, data)
            self._retained.append((stream, data))
            self._retained_bytes += len(data)
            while self._retained_bytes > _RETAINED_BYTES:
                self._retained_bytes -= len(self._retained.popleft()[1])

    def _report_output(self, stream: str, data: bytes) -> None:
        if self._flags & _STREAMS[stream]:
            context = stdio.data_context(stream, self._rank, data, eof=not data)
            self._reports.append(Report("output", self.pid, context))
            self._news.set()

    def _conclude(self) -> None:
        if self._exited and not self._outputs:
            self._close_stdin()
            self.over.set_result(None)
            self._news.set()
