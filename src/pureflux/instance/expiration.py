"""Moves the end of an instance when the time limit of the job that it runs in is changed."""

import contextlib
import errno
from collections.abc import AsyncIterator

from pureflux.broker.endpoint import Endpoint
from pureflux.broker.log import Level
from pureflux.broker.router import Router
from pureflux.formats import eventlog
from pureflux.instance.enclosing import Enclosing
from pureflux.jobs.update import Updates
from pureflux.protocol.asynchronous import AsyncConnection
from pureflux.protocol.jobs import EventlogWatch, WatchedEvent
from pureflux.sched.inventory import Inventory


class ExpirationFollower:
    def __init__(self, router: Router, enclosing: Enclosing, inventory: Inventory, updates: Updates) -> None:
        self._inventory = inventory
        self._updates = updates
        self._endpoint = Endpoint(router, "expiration")
        self._endpoint.spawn(self._follow(enclosing))

    def close(self) -> None:
        self._endpoint.close()

    async def _follow(self, enclosing: Enclosing) -> None:
        try:
            with contextlib.closing(await AsyncConnection.open(enclosing.uri)) as parent:
                async for expiration in _expirations(parent, enclosing.jobid):
                    await self._move(expiration)
        except OSError as error:
            if error.errno != errno.ECONNRESET:  # this instance ends with the enclosing one
                self._endpoint.log(Level.WARNING, f"cannot follow the job's time limit: {error.strerror}")

    async def _move(self, expiration: float) -> None:
        self._inventory.change_expiration(expiration)
        # Once the scheduler has answered this, what it allocated under the old limit has arrived.
        await self._endpoint.calls.begin("resource.sched-status", None)
        self._updates.instance_ends_at(expiration)


async def _expirations(parent: AsyncConnection, jobid: int) -> AsyncIterator[float]:
    watch = EventlogWatch(jobid, "eventlog", 0)
    async for watched in parent.calls.stream("job-info.eventlog-watch", watch, WatchedEvent):
        event = eventlog.decode_event(watched.event)
        if event.name == "resource-update" and event.context and "expiration" in event.context:
            yield float(event.context["expiration"])
