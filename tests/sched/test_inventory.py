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
from pureflux.protocol.resources import (
    Acquisition,
    DrainRequest,
    JournalEntries,
    PropertyChange,
    RankStatus,
    Usage,
)
from pureflux.sched import history
from pureflux.sched.inventory import Definition, Inventory
from pureflux.store.journal import Journal
from pureflux.store.kvs import KeyValueStore
from pureflux.store.records import JobRecords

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


@pytest.fixture
def run(tmp_path):
    def run_scenario(scenario, definition=None):
        async def main():
            router = Router(Log())
            router.membership.update(0b111, 0b111, 0, {})
            journal = Journal(tmp_path / "state", durable=True, report=print)
            kvs = KeyValueStore(JobRecords(journal))
            try:
                await scenario(router, Inventory(router, kvs, definition or Definition(CLUSTER)))
            finally:
                await journal.close()

        asyncio.run(main())

    return run_scenario


def test_one_scheduler_at_a_time_holds_the_resources(run):
    async def scenario(router, inventory):
        first, second, bystander = (Scheduler(router, name) for name in ("sched", "second", "bystander"))
        assert (await first.acquire()).result(Acquisition) == Acquisition(CLUSTER, up="0-2")
        assert (await bystander.acquire()).number == errno.EBUSY
        bystander.endpoint.close()
        assert (await second.acquire()).number == errno.EBUSY
        first.endpoint.close()
        assert (await second.acquire()).result(Acquisition).resources == CLUSTER

    run(scenario)


def test_cancelling_gives_the_resources_back(run):
    async def scenario(router, inventory):
        scheduler = Scheduler(router)
        await scheduler.acquire()
        scheduler.endpoint.calls.notify("resource.acquire-cancel", Cancellation(scheduler.matchtag))
        assert (await scheduler.responses.get()).number == errno.ECANCELED
        assert (await scheduler.acquire()).number == 0

    run(scenario)


def test_acquisition_must_stream_and_ends_with_the_service(run):
    async def scenario(router, inventory):
        scheduler = Scheduler(router)
        assert (await scheduler.acquire(streaming=False)).number == errno.EPROTO
        assert (await scheduler.acquire()).number == 0
        inventory.close()
        assert (await scheduler.responses.get()).number == errno.ENOSYS

    run(scenario)


def test_usage_comes_from_the_scheduler_and_rank_status_needs_none(run):
    async def scenario(router, inventory):
        calls = Endpoint(router, "client").calls
        assert await calls.call("resource.status", None, RankStatus) == RankStatus(CLUSTER, online="0-2")
        with pytest.raises(OSError, match="sched"):
            await calls.call("resource.sched-status", None, Usage)
        Scheduler(router)
        assert (await calls.call("resource.sched-status", None, Usage)).allocated.hosts == ("n1",)

    run(scenario)


def test_the_scheduler_hears_only_of_changes_and_never_of_excluded_nodes(run):
    async def scenario(router, inventory):
        scheduler = Scheduler(router)
        perform = scheduler.endpoint.calls.call
        first = (await scheduler.acquire()).result(Acquisition)
        assert (first.up, first.resources.hosts, first.resources.scheduling) == (
            "1-2",
            ("n1", "n2"),
            {"a": 1},
        )
        await perform("resource.drain", DrainRequest("n1"), dict)
        router.membership.update(0b111, 0, 0b111, {})
        await perform("resource.undrain", DrainRequest("1"), dict)
        router.membership.update(0b111, 0b011, 0b100, {})
        await perform("resource.add-property", PropertyChange("0-1", ["ssd"]), dict)
        await perform("resource.remove-property", PropertyChange("1-2", ["ssd"]), dict)
        assert [(await scheduler.responses.get()).result(Acquisition) for _ in range(5)] == [
            Acquisition(down="1"),
            Acquisition(down="2"),
            Acquisition(up="1"),
            Acquisition(property_add={"ssd": "1"}),
            Acquisition(property_remove={"ssd": "1-2"}),
        ]

    run(scenario, Definition(CLUSTER.replace(scheduling={"a": 1}), excluded=0b1))


def test_a_faulty_node_is_never_up_even_if_it_joins_late(run):
    faulty = 0

    async def scenario(router, inventory):
        nonlocal faulty
        router.membership.update(0b110, 0, 0, {})
        scheduler = Scheduler(router)
        assert (await scheduler.acquire()).result(Acquisition).up == "0"
        faulty = 0b100
        router.membership.update(0b110, 0b110, 0, {})
        assert (await scheduler.responses.get()).result(Acquisition) == Acquisition(up="1")
        status = await scheduler.endpoint.calls.call("resource.status", None, RankStatus)
        assert {ranks: drain.reason for ranks, drain in status.drain.items()} == {"2": "small"}

    run(scenario, Definition(CLUSTER, verify=lambda ranks: {"small": faulty} if ranks & faulty else {}))


def test_the_journal_marks_what_it_has_dropped_and_where_the_past_ends(run, monkeypatch):
    monkeypatch.setattr(history, "MAX_EVENTS", 2)

    async def scenario(router, inventory):
        responses = Endpoint(router, "client").calls.stream("resource.journal", None, JournalEntries)
        past = [await anext(responses) for _ in range(3)]
        names = [[event.name for event in entries.events] for entries in past]
        assert names == [["truncate"], ["resource-define", "online"], []]
        assert [entries.R for entries in past] == [None, CLUSTER, None]
        router.membership.update(0b10, 0, 0b10, {})
        (event,) = (await anext(responses)).events
        assert (event.name, event.context) == ("offline", {"idset": "1"})

    run(scenario)
