"""Holds a stream of responses to the speed of its reader, on whichever broker that is."""

import asyncio
from typing import Final

from pureflux.broker.router import Router, remote_origin
from pureflux.protocol.calls import Calls
from pureflux.protocol.message import Message
from pureflux.protocol.overlay import Drained

_RESPONSES_PER_WINDOW: Final = 32


class Pace:
    def __init__(self, router: Router, calls: Calls, request: Message) -> None:
        self._calls = calls
        self._origin = remote_origin(request)
        self._caller = router.peer(request.route[-1])
        self._sent = 0
        self._last_window_read: asyncio.Future[Message] | None = None

    async def keep(self) -> None:
        """Await it after each response."""
        self._sent += 1
        caller = self._caller
        if not caller or (self._sent < _RESPONSES_PER_WINDOW and caller.writable.is_set()):
            return
        self._sent = 0
        await asyncio.sleep(0)
        await caller.writable.wait()
        if self._origin:
            # The question travels behind the responses, so its answer says that they have arrived.
            rank, client = self._origin
            earlier = self._last_window_read
            self._last_window_read = self._calls.begin("broker.drained", Drained(client), nodeid=rank)
            if earlier:
                await earlier
