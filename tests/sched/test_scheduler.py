"""The scheduler service, between stand-ins for the resource service and the job manager."""

import asyncio
import errno
import functools

import pytest
from matching import inventory, jobspec

from pureflux.broker.endpoint import Endpoint, method, on_response
from pureflux.broker.log import Log
from pureflux.broker.router import Router
from pureflux.formats import idset
from pureflux.formats.sweep import Template, Variant
from pureflux.protocol import sched
from pureflux.protocol.message import Empty, Message
from pureflux.protocol.resources import Acquisition, Usage
from pureflux.sched import pacing
from pureflux.sched.matcher import Matcher
from pureflux.sched.scheduler import Scheduler


def on_a_loop(test):
    return functools.wraps(test)(lambda *arguments, **fixtures: asyncio.run(test(*arguments, **fixtures)))


class Neighbours:
    def __init__(self, shape, policy="fcfs"):
        self.policies = sched.Policies(sched.QueuePolicy(policy))
        self.router = Router(Log())
        self.endpoint = Endpoint(self.router, "job-manager", "resource")
        self.endpoint.serve(self)
        self.resources = inventory(shape)
        self.running = {}
        self.answers = []

    async def start(self):
        self.scheduler = Scheduler(self.router, self.policies, lambda: pytest.fail("it crashed"))
        await self.scheduler.start()
        return self

    @method("resource.acquire", manual=True)
    def acquire(self, request: Message):
        self.acquisition = request
        self.change(resources=self.resources, up=idset.encode(self.resources.ranks))

    @method("job-manager.sched-hello")
    async def hello(self, request: Message):
        for jobid, resources in self.running.items():
            yield sched.Holding(jobid, 16, 0, 0.0, resources)

    @method("job-manager.sched-ready")
    def ready(self, request: Message, payload: sched.Ready):
        self.mode = payload
        return sched.QueueDepth(0)

    @on_response("sched.alloc")
    def answered(self, response: Message):
        answer = response.result(sched.AllocResponse)
        self.answers.append(answer)
        if answer.R:
            self.running[answer.id] = answer.R

    def change(self, **changes):
        self.endpoint.respond(self.acquisition, Acquisition(**changes))

    def ask(self, jobid, shape, priority=16, **system):
        variant = Variant(Template(jobspec(shape, **system)))
        self.endpoint.request("sched.alloc", sched.AllocRequest(jobid, priority, 0, variant))

    def tell(self, topic, payload):
        self.endpoint.calls.notify(topic, payload)

    def free(self, jobid):
        self.tell("sched.free", sched.Free(jobid, self.running.pop(jobid)))

    async def status(self):
        return await self.endpoint.calls.call("sched.resource-status", None, Usage)

    async def news(self):
        """What the scheduler has answered since last time. Each round trip lets it take a turn."""
        for _ in range(5):
            await self.status()
        self.last, self.answers = self.answers, []
        return [f"{answer.id} {answer.R.summary() if answer.R else answer.type.name}" for answer in self.last]


@pytest.fixture(autouse=True)
def prompt_annotations(monkeypatch):
    monkeypatch.setattr(pacing, "REFRESH_SECONDS", 0)
    monkeypatch.setattr(pacing, "REFRESH_SPACING", 0)


@pytest.fixture
def matches(monkeypatch):
    """The requests that the matcher is asked to place."""
    seen, match = [], Matcher.match
    monkeypatch.setattr(Matcher, "match", lambda *arguments: seen.append(arguments[1]) or match(*arguments))
    return seen


@on_a_loop
async def test_jobs_start_by_priority_and_then_by_id_and_none_passes_the_head():
    site = await Neighbours("node/core=3").start()
    assert site.mode == sched.Ready("limited", 256)
    site.ask(4, "slot/core")
    site.ask(3, "slot/core=3")
    site.ask(2, "slot/core")
    site.ask(9, "slot/core", priority=20)
    assert await site.news() == ["9 rank0/core0", "2 rank0/core1", "3 ANNOTATE"]
    assert site.last[0].annotations == {"sched": {"resource_summary": "rank0/core0"}}
    assert site.last[2].annotations == {"sched": {"reason_pending": "insufficient resources"}}
    site.free(9)
    assert await site.news() == []
    site.free(2)
    assert await site.news() == ["3 rank0/core[0-2]", "4 ANNOTATE"]
    assert site.last[0].annotations["sched"]["reason_pending"] is None


@on_a_loop
async def test_cancelling_or_demoting_the_head_lets_others_start():
    site = await Neighbours("node/core=3").start()
    for jobid, cores in enumerate([1, 3, 1, 3, 1]):
        site.ask(jobid, f"slot/core={cores}")
    assert await site.news() == ["0 rank0/core0", "1 ANNOTATE"]
    site.tell("sched.cancel", sched.CancelAlloc(1))
    site.tell("sched.cancel", sched.CancelAlloc(0))
    assert await site.news() == ["1 CANCEL", "2 rank0/core1", "3 ANNOTATE"]
    site.tell("sched.prioritize", sched.Prioritize([(3, 1), (77, 5)]))
    assert await site.news() == ["4 rank0/core2"]


@on_a_loop
async def test_a_request_that_did_not_fit_is_not_tried_until_something_is_freed(matches, monkeypatch):
    monkeypatch.setattr(pacing, "REFRESH_SECONDS", 600)
    site = await Neighbours("node/core").start()
    site.ask(1, "slot/core")
    site.ask(2, "slot/core")
    await site.news()
    matches.clear()
    site.ask(3, "slot/core", priority=30)
    site.tell("sched.cancel", sched.CancelAlloc(2))
    await site.news()
    assert matches == []
    site.free(1)
    assert await site.news() == ["3 rank0/core0"]


@on_a_loop
async def test_a_job_that_can_never_fit_is_denied_even_behind_a_blocked_one():
    site = await Neighbours("node/core").start()
    site.ask(1, "slot/core")
    site.ask(2, "slot/core")
    await site.news()
    site.ask(3, "slot/core=2")
    assert await site.news() == ["3 DENY"]
    assert site.last[0].note == "unsatisfiable request: needs 2 cores, but the cluster has 1 core"


@on_a_loop
async def test_an_undecided_job_does_not_block_the_queue():
    site = await Neighbours("node=40/core=101").start()
    site.ask(1, "[" + ";".join(f"slot=13{{s{cores}}}/core={cores}" for cores in range(18, 40, 2)) + "]")
    site.ask(2, "slot/core")
    assert await site.news() == ["1 DENY", "2 rank0/core0"]
    assert site.last[0].note.startswith("undecided")


@on_a_loop
async def test_a_fault_in_the_matcher_costs_one_job(monkeypatch):
    site = await Neighbours("node/core").start()
    with monkeypatch.context() as broken:
        broken.setattr(Matcher, "match", lambda *_: 1 / 0)
        site.ask(1, "slot/core")
        assert await site.news() == ["1 DENY"]
    assert "ZeroDivisionError" in site.last[0].note
    site.tell("sched.free", sched.Free(1))
    site.tell("sched.prioritize", {"jobs": "none"})
    site.ask(2, "slot/core")
    assert await site.news() == ["2 rank0/core0"]


@on_a_loop
async def test_a_job_waits_for_nodes_that_are_down():
    site = await Neighbours("node=2/core").start()
    site.change(down="0")
    await site.news()
    site.ask(1, "slot/core")
    site.ask(2, "slot/core")
    assert await site.news() == ["1 rank1/core0", "2 ANNOTATE"]
    status = await site.status()
    summaries = [resources.summary() for resources in (status.all, status.allocated, status.down)]
    assert summaries == ["rank[0-1]/core0", "rank1/core0", "rank0/core0"]
    site.change(up="0")
    assert await site.news() == ["2 rank0/core0"]


@on_a_loop
async def test_pending_jobs_follow_changes_of_properties():
    site = await Neighbours("[node{a,b}/core;node/core]").start()
    for jobid, name in enumerate("aab"):
        site.ask(jobid, "slot/core", constraints={"properties": [name]})
    assert await site.news() == ["0 rank0/core0", "1 ANNOTATE"]
    site.change(property_add={"a": "1"}, property_remove={"b": "0"})
    assert await site.news() == ["2 DENY", "1 rank1/core0"]
    assert (await site.status()).all.properties == {"a": 0b11}


@on_a_loop
async def test_a_job_may_be_freed_node_by_node():
    site = await Neighbours("[node=2/core;licence{unit:seat}]").start()
    site.ask(1, "[slot=2/node;licence]")
    site.ask(2, "slot/node")
    site.ask(3, "slot/[core;licence]")
    await site.news()
    site.tell("sched.free", sched.Free(1, site.running[1].restrict(0b10), final=False))
    assert await site.news() == ["2 rank1/core0", "3 ANNOTATE"]
    site.tell("sched.free", sched.Free(1, site.running[1].restrict(0b01), final=True))
    assert await site.news() == ["3 rank0/core0"]


@on_a_loop
async def test_a_new_scheduler_learns_what_running_jobs_hold():
    site = await Neighbours("node/[core=4;memory=4{unit:GB}]").start()
    site.ask(1, "slot/[core;memory=3]")
    await site.news()
    site.scheduler.close()
    await site.start()
    site.ask(2, "slot/core")
    site.ask(3, "slot/[core;memory=2]")
    assert await site.news() == ["2 rank0/core1", "3 ANNOTATE"]
    site.free(1)
    assert await site.news() == ["3 rank0/core0"]


@on_a_loop
async def test_estimates_are_annotated_changed_and_removed():
    site = await Neighbours("node=2/core", "easy").start()
    site.ask(1, "slot/node", duration=100)
    site.ask(2, "slot=2/node")
    site.ask(3, "slot/node", duration=10)
    assert await site.news() == ["1 rank0/core0", "3 rank1/core0", "2 ANNOTATE"]
    end = site.running[1].expiration
    assert site.last[1].annotations["sched"]["selection_type"] == "backfilled"
    assert site.last[2].annotations["sched"]["t_estimate"] == end

    def extend(jobid, expiration):
        return site.endpoint.calls.call("sched.expiration", sched.Expiration(jobid, expiration), dict)

    with pytest.raises(OSError, match="was backfilled, and would delay"):
        await extend(3, end + 1)
    for expiration, estimate in [(end + 50, end + 50), (0, None)]:
        await extend(1, expiration)
        assert await site.news() == ["2 ANNOTATE"]
        assert site.last[0].annotations["sched"]["t_estimate"] == estimate


@on_a_loop
async def test_feasibility_ignores_what_is_busy_or_down():
    site = await Neighbours("node=2/core").start()
    site.ask(1, "slot/node")
    site.change(down="1")
    await site.news()

    def check(shape):
        payload = sched.FeasibilityCheck(Variant(Template(jobspec(shape))))
        return site.endpoint.calls.call("feasibility.check", payload, Empty)

    await check("slot=2/node")
    with pytest.raises(OSError, match="unsatisfiable request: needs 3 nodes") as refusal:
        await check("slot=3/node")
    assert refusal.value.errno == errno.EOVERFLOW
