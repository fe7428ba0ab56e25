"""The wait statuses of this process's children."""

import asyncio
import os
import signal
import time
from collections.abc import Callable
from typing import ClassVar, Final

_UNCLAIMED_STATUSES: Final = 4096


class Reaper:
    """Collects the wait status of every child, strays too. Make it in the main thread.

    Children belong to the whole process, so all its Reapers share one table, and nothing else may wait.
    """

    _watchers: ClassVar[dict[int, Callable[[int], None]]] = {}
    #: The status and time of recent exits that nobody watched. A thread may be about to report the spawn.
    _unclaimed: ClassVar[dict[int, tuple[int, float]]] = {}

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        # uvloop refuses a handler of its own for SIGCHLD, but wakes for any signal that Python handles.
        signal.signal(signal.SIGCHLD, self._child_exited)
        signal.siginterrupt(signal.SIGCHLD, False)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGCHLD])
        self._child_exited()

    def watch(self, pid: int, callback: Callable[[int], None], *, spawned_after: float | None = None) -> None:
        """Call back with a child's wait status.

        If the loop has run since the spawn, give a time.monotonic() from before it. A child that has
        ended in between is then reported at once.
        """
        status, reaped = self._unclaimed.pop(pid, (0, 0.0))
        if spawned_after is not None and reaped >= spawned_after:
            callback(status)
        elif spawned_after is not None and (ended := _status_if_ended(pid)) is not None:
            callback(ended)
        else:
            self._watchers[pid] = callback

    @classmethod
    def watches(cls, pid: int) -> bool:
        return pid in cls._watchers

    def _collect(self) -> None:
        while True:
            try:
                pid, status = os.waitpid(-1, os.WNOHANG)
            except ChildProcessError:
                return
            if not pid:
                return
            if callback := self._watchers.pop(pid, None):
                try:
                    callback(status)
                except Exception:
                    self._loop.call_soon(self._collect)  # the other children send no second signal
                    raise
                continue
            self._unclaimed.pop(pid, None)
            self._unclaimed[pid] = status, time.monotonic()
            if len(self._unclaimed) > _UNCLAIMED_STATUSES:
                del self._unclaimed[next(iter(self._unclaimed))]

    def _child_exited(self, *_: object) -> None:
        if not self._loop.is_closed():
            self._loop.call_soon_threadsafe(self._collect)


def _status_if_ended(pid: int) -> int | None:
    try:
        ended, status = os.waitpid(pid, os.WNOHANG)
    except ChildProcessError:
        return None
    return status if ended else None
