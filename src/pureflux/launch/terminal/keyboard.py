"""What is typed into a task's terminal."""

import asyncio
import contextlib
import os
from collections import deque
from collections.abc import Callable
from typing import Final

from pureflux.platform.terminals import Pty

_PIPE_READ_BYTES: Final = 1 << 16
_END_REPEAT_SECONDS: Final = 0.1


class Keyboard:
    """It types what it is given, and what comes through `pipe`, the task's ordinary standard input."""

    def __init__(self, loop: asyncio.AbstractEventLoop, pty: Pty, pipe: int | None) -> None:
        self._loop = loop
        self._pty = pty
        self._pipe = pipe
        self._queue: deque[tuple[bytearray, Callable[[], None]]] = deque()
        self._end_timer: asyncio.TimerHandle | None = None
        self._watch_pipe()

    def type(self, data: bytes, on_taken: Callable[[], None]) -> None:
        """No data is the end of the input, until `revive`."""
        self._queue.append((bytearray(data), on_taken))
        if len(self._queue) == 1:
            self._write()

    def revive(self) -> None:
        if self._end_timer:
            self._end_timer.cancel()

    def close(self) -> None:
        self.revive()
        self._loop.remove_writer(self._pty.master)
        if self._pipe is not None:
            self._loop.remove_reader(self._pipe)
            os.close(self._pipe)

    def _watch_pipe(self) -> None:
        if self._pipe is not None:
            self._loop.add_reader(self._pipe, self._read_pipe, self._pipe)

    def _read_pipe(self, pipe: int) -> None:
        self._loop.remove_reader(pipe)
        data = os.read(pipe, _PIPE_READ_BYTES)
        self.type(data, self._watch_pipe if data else lambda: None)

    def _write(self) -> None:
        while self._queue:
            data, on_taken = self._queue[0]
            if not data:
                self._repeat_end()
            try:
                while data:
                    del data[: os.write(self._pty.master, data)]
            except BlockingIOError:
                self._loop.add_writer(self._pty.master, self._write)
                return
            self._queue.popleft()
            on_taken()
        self._loop.remove_writer(self._pty.master)

    def _repeat_end(self) -> None:
        """A terminal's end of file is a key, which is used up by a read and lost in a change of mode."""
        self.revive()
        if not self._pty.has_unread_input():
            with contextlib.suppress(BlockingIOError):
                os.write(self._pty.master, self._pty.end_of_file_key())
        self._end_timer = self._loop.call_later(_END_REPEAT_SECONDS, self._repeat_end)
