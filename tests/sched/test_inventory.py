"""The resource service (RFC 28), on a router of its own."""

import asyncio
import errno

import pytest

from pureflux.broker.endpoint import Endpoint, method
from pureflux.broker.log import Log
from pureflux.broker.router import Router
from pureflux.formats.resource_set import Group, ResourceSet
from pureflux.protocol.broker import Cancellation
from pureflux.protocol.message import Message
from pureflux.protocol.resources import Acquisition, RankStatus, Usage
from pureflux.sched.inventory import Inventory

CLUSTER = ResourceSet([Group(0b111, 0b11)], ["n0", "n1", "n2"])


class Scheduler:
    def __init__(self, router, name="sched"):
        self.endpoint = Endpoint(router, name)
        self.endpoint.serve(self)
        self.responses = asyncio.Queue()

    async def acquire(self, streaming=True):
        put = self.responses.put_nowait
        self.matchtag = self.endpoint.calls.request("resource.acquire", None, put, streaming=streaming)
        return await self.responses.get()

    @method("sched.resource-status")
    def usage(self, request: Message) -> Usage:
        return Usage(CLUSTER, CLUSTER.restrict(0b10), ResourceSet())


def run(scenario):
    async def main():
        router = Router(Log())
        await scenario(router, Inventory(router, CLUSTER))

    asyncio.run(main())


def test_one_scheduler_at_a_time_holds_the_resources():
    async def scenario(router, inventory):
        first, second, bystander = (Scheduler(router, name) for name in ("sched", "second", "bystander"))
        assert (await first.acquire()).result(Acquisition) == Acquisition(CLUSTER, up="0-2")
        assert (await bystander.acquire()).number == errno.EBUSY
        bystander.endpoint.close()
        assert (await second.acquire()).number == errno.EBUSY
        first.endpoint.close()
        assert (await second.acquire()).result(Acquisition).resources == CLUSTER

    run(scenario)


def test_cancelling_gives_the_resources_back():
    async def scenario(router, inventory):
        scheduler = Scheduler(router)
        await scheduler.acquire()
        scheduler.endpoint.calls.notify("resource.acquire-cancel", Cancellation(scheduler.matchtag))
        assert (await scheduler.responses.get()).number == errno.ECANCELED
        assert (await scheduler.acquire()).number == 0

    run(scenario)


def test_acquisition_must_stream_and_ends_with_the_service():
    async def scenario(router, inventory):
        scheduler = Scheduler(router)
        assert (await scheduler.acquire(streaming=False)).number == errno.EPROTO
        assert (await scheduler.acquire()).number == 0
        inventory.close()
        assert (await scheduler.responses.get()).number == errno.ENOSYS

    run(scenario)


def test_usage_comes_from_the_scheduler_and_rank_status_needs_none():
    async def scenario(router, inventory):
        calls = Endpoint(router, "client").calls
        assert await calls.call("resource.status", None, RankStatus) == RankStatus(CLUSTER, online="0-2")
        with pytest.raises(OSError, match="sched"):
            await calls.call("resource.sched-status", None, Usage)
        Scheduler(router)
        assert (await calls.call("resource.sched-status", None, Usage)).allocated.hosts == ("n1",)

    run(scenario)
