"""Ending the processes that a job's tasks have left running."""

import asyncio
import signal
import time
from collections.abc import Callable
from typing import Final

from pureflux.platform.processes import Process, send_signal

#: How long a process may take to die of SIGKILL before its job finishes without it.
KILL_PATIENCE_SECONDS: Final = 10.0

_FIRST_POLL_SECONDS: Final = 0.001
_LONGEST_POLL_SECONDS: Final = 0.1


async def eventually(condition: Callable[[], bool], seconds: float) -> bool:
    """Whether the condition came true in time. Other processes' children can only be polled for."""
    deadline = time.monotonic() + seconds
    pause = _FIRST_POLL_SECONDS
    while not condition():
        if time.monotonic() >= deadline:
            return False
        await asyncio.sleep(pause)
        pause = min(2 * pause, _LONGEST_POLL_SECONDS)
    return True


async def kill_all(find: Callable[[], list[Process]]) -> bool:
    """Kill what `find` returns until that is nothing. Return False if some process would not die."""

    def none_left() -> bool:
        found = find()
        for process in found:
            send_signal(process.pid, signal.SIGKILL)
        return not found

    return await eventually(none_left, KILL_PATIENCE_SECONDS)
