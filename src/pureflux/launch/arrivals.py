"""How the loop learns of the tasks that worker threads have started.

Most tasks of a fast sweep exit within a few milliseconds. If the loop hears of such a task only then, it
wakes once for the job and not three times, never polls its pipes, and sends the broker one message.
"""

import asyncio
import threading
from collections.abc import Callable
from typing import Final

_HOLD_SECONDS: Final = 0.005


class Arrivals:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._lock = threading.Lock()
        self._held: dict[int, Callable[[], None]] = {}
        #: Children that were reaped, while `_holding`, before their threads had announced them.
        self._exited: set[int] = set()
        self._holding = False

    def hold_for_a_moment(self) -> None:
        if not self._holding:
            self._holding = True
            self._loop.call_later(_HOLD_SECONDS, self._release)

    def announce(self, pid: int, callback: Callable[[], None]) -> None:
        """From a thread: have the loop call back soon, and at once if the child exits."""
        with self._lock:
            if self._holding and pid not in self._exited:
                self._held[pid] = callback
                return
        self._loop.call_soon_threadsafe(callback)

    def child_exited(self, pid: int) -> None:
        with self._lock:
            callback = self._held.pop(pid, None)
            if callback is None and self._holding:
                self._exited.add(pid)
        if callback:
            callback()

    def _release(self) -> None:
        with self._lock:
            held, self._held = self._held, {}
            self._exited.clear()
            self._holding = False
        for callback in held.values():
            self._loop.call_soon(callback)
