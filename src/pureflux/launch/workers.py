"""Threads for calls that a sick file system can block for ever."""

import asyncio
import contextlib
import os
import queue
import signal
import threading
import traceback
from collections.abc import Callable
from typing import Final

_STALL_SECONDS: Final = 0.05
_MOST_EAGER_THREADS: Final = 8


class Workers:
    """A few threads, and as many more as it takes for work not to wait behind work that hangs."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._eager = min(len(os.sched_getaffinity(0)), _MOST_EAGER_THREADS)
        self._queue: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._threads = 0
        self._submitted = 0
        self._finished = 0
        self._lock = threading.Lock()
        self._watching = False

    def submit(self, work: Callable[[], None]) -> None:
        """Run `work` in a thread. It hands its results to the loop itself."""
        self._submitted += 1
        self._queue.put(work)
        if self._waiting() > 0:
            if self._threads < self._eager:
                self._add_thread()
            self._watch()

    def _waiting(self) -> int:
        return self._submitted - self._finished - self._threads

    def _watch(self) -> None:
        if not self._watching and self._waiting() > 0:
            self._watching = True
            self._loop.call_later(_STALL_SECONDS, self._check, self._finished)

    def _check(self, finished_before: int) -> None:
        self._watching = False
        if self._finished == finished_before:
            for _ in range(min(self._waiting(), max(self._threads, 1))):
                self._add_thread()
        self._watch()

    def _add_thread(self) -> None:
        with contextlib.suppress(RuntimeError):  # at the limit of processes; the next check tries again
            threading.Thread(target=self._serve, daemon=True).start()
            self._threads += 1

    def _serve(self) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD])  # so that it wakes only the loop
        while True:
            try:
                self._queue.get()()
            except Exception:
                traceback.print_exc()
            with self._lock:
                self._finished += 1
