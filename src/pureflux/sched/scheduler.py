"""The scheduler service: it acquires resources (RFC 28) and allocates them to jobs (RFC 27)."""

import asyncio
import errno
import time
from collections.abc import AsyncIterator
from typing import Any, Final

from msgspec import Struct

from pureflux.broker.endpoint import Endpoint, method
from pureflux.broker.log import Level
from pureflux.broker.router import Router
from pureflux.formats import idset
from pureflux.formats.jobspec import Jobspec
from pureflux.formats.resource_set import ResourceSet
from pureflux.protocol import sched
from pureflux.protocol.message import Message
from pureflux.protocol.nesting import Subgraph, SubgraphOf
from pureflux.protocol.reports import Explanation
from pureflux.protocol.resources import Acquisition, Usage
from pureflux.protocol.sched import AllocResponse, AllocType
from pureflux.sched.allocator import Allocator
from pureflux.sched.errors import Refusal
from pureflux.sched.policy import StrictPriority
from pureflux.sched.reports import Reports
from pureflux.sched.request import Request

#: How many pending jobs the job manager hands over at a time.
WINDOW: Final = 256
_SECONDS_PER_TURN: Final = 0.02


class _Pending(Struct):
    message: Message
    jobspec: Jobspec
    priority: int
    request: Request
    annotated: bool = False


class Scheduler:
    def __init__(self, router: Router) -> None:
        self._log = router.log
        self._endpoint = Endpoint(router, "sched", "feasibility")
        self._policy = StrictPriority()
        self._pending: dict[int, _Pending] = {}
        self._next_pass: asyncio.Handle | None = None
        self._allocator: Allocator

    async def start(self) -> None:
        """Acquire the resources, learn what running jobs hold, and ask for pending jobs."""
        calls = self._endpoint.calls
        changes = calls.stream("resource.acquire", None, Acquisition)
        first = await anext(changes)
        if first.resources is None:
            raise OSError(errno.EPROTO, "resource.acquire gave no resources")
        self._allocator = Allocator(first.resources)
        self._allocator.up = idset.decode(first.up or "")
        running = calls.stream("job-manager.sched-hello", sched.Hello(), sched.Holding)
        self._allocator.restore({holding.id: holding.R async for holding in running})
        self._endpoint.serve(self, Reports(self._endpoint, self._allocator, lambda id: Explanation(id, [])))
        self._endpoint.on_disconnect.append(self._disconnected)
        self._endpoint.spawn(self._follow(changes))
        await calls.call("job-manager.sched-ready", sched.Ready("limited", WINDOW), sched.QueueDepth)

    def close(self) -> None:
        if self._next_pass:
            self._next_pass.cancel()
        self._endpoint.close()

    @method("sched.alloc", manual=True)
    def alloc(self, message: Message, payload: sched.AllocRequest) -> None:
        if payload.id in self._pending or payload.id in self._allocator.allocations:
            self._deny(message, payload.id, Refusal("the job has already asked for resources"))
        else:
            self._admit(message, payload.id, payload.jobspec.template.jobspec, payload.priority)

    @method("sched.cancel", manual=True)
    def cancel(self, message: Message, payload: sched.CancelAlloc) -> None:
        if payload.id in self._pending:
            self._endpoint.respond(
                self._retire(payload.id).message, AllocResponse(payload.id, AllocType.CANCEL)
            )
            self._wake()

    @method("sched.prioritize", manual=True)
    def prioritize(self, message: Message, payload: sched.Prioritize) -> None:
        for jobid, priority in payload.jobs:
            if jobid in self._pending:
                self._pending[jobid].priority = priority
                self._policy.reprioritize(jobid, priority)
        self._wake()

    @method("sched.free", manual=True)
    def free(self, message: Message, payload: sched.Free) -> None:
        if payload.id not in self._allocator.allocations:
            self._endpoint.log(Level.WARNING, f"job {payload.id} holds nothing to free")
            return
        self._allocator.free(payload.id, None if payload.final or payload.R is None else payload.R.ranks)
        self._policy.resources_freed()
        self._wake()

    @method("sched.expiration")
    def expiration(self, message: Message, payload: sched.Expiration) -> sched.Expiration:
        if payload.id not in self._allocator.allocations:
            raise OSError(errno.ENOENT, "the job has no resources")
        if (end := self._allocator.expiration) and payload.expiration > end:
            raise OSError(errno.EINVAL, "the job would outlast the instance; ask for less time")
        return sched.Expiration(payload.id, payload.expiration or end)

    @method("sched.resource-status")
    def resource_status(self, message: Message) -> Usage:
        everything = self._allocator.everything()
        down = everything.restrict(everything.ranks & ~self._allocator.up)
        return Usage(everything, self._allocator.allocated(), down)

    @method("sched.subgraph")
    def subgraph(self, message: Message, payload: SubgraphOf) -> Subgraph:
        from pureflux.sched.subgraph import subgraph

        if payload.id not in self._allocator.allocations:
            raise OSError(errno.ENOENT, "the job holds no resources")
        return Subgraph(subgraph(self._allocator.graph, self._allocator.allocations[payload.id]))

    @method("feasibility.check")
    def check(self, message: Message, payload: sched.FeasibilityCheck) -> None:
        jobspec = payload.jobspec.template.jobspec
        try:
            self._allocator.matcher.admit(jobspec)
            self._allocator.check_duration(jobspec.duration, time.time())
        except Refusal as refusal:
            raise OSError(errno.EOVERFLOW, str(refusal)) from None

    async def _follow(self, changes: AsyncIterator[Acquisition]) -> None:
        allocator = self._allocator
        try:
            async for change in changes:
                allocator.up = (allocator.up | idset.decode(change.up or "")) & ~idset.decode(
                    change.down or ""
                )
                if change.property_add or change.property_remove:
                    allocator.change_properties(_masks(change.property_add), _masks(change.property_remove))
                    self._admit_again()
                self._policy.resources_freed()
                self._wake()
        except OSError as error:
            self._endpoint.log(Level.NOTICE, f"lost the resources: {error.strerror}")
        allocator.up = 0

    def _admit(self, message: Message, jobid: int, jobspec: Jobspec, priority: int) -> None:
        try:
            request = self._allocator.matcher.admit(jobspec)
        except Exception as error:
            self._deny(message, jobid, error)
        else:
            self._pending[jobid] = _Pending(message, jobspec, priority, request)
            self._policy.add(jobid, priority, request, jobspec.system.get("queue"))
            if jobid in self._policy.heads():
                self._wake()

    def _admit_again(self) -> None:
        for jobid, job in list(self._pending.items()):
            self._retire(jobid)
            self._admit(job.message, jobid, job.jobspec, job.priority)
            if jobid in self._pending:
                self._pending[jobid].annotated = job.annotated

    def _wake(self) -> None:
        if self._pending and not self._next_pass:
            self._next_pass = asyncio.get_running_loop().call_soon(self._schedule)

    def _schedule(self) -> None:
        self._next_pass = None
        deadline = time.monotonic() + _SECONDS_PER_TURN
        while (jobid := self._policy.next_to_try()) is not None:
            self._try(jobid, self._pending[jobid])
            if time.monotonic() > deadline:
                self._wake()
                return
        for head in self._policy.heads():
            if not (job := self._pending[head]).annotated:
                job.annotated = True
                reason = {"sched": {"reason_pending": "insufficient resources"}}
                self._endpoint.respond(
                    job.message, AllocResponse(head, AllocType.ANNOTATE, annotations=reason)
                )

    def _try(self, jobid: int, job: _Pending) -> None:
        try:
            resources = self._allocator.allocate(jobid, job.request, job.jobspec.duration, time.time())
        except Exception as error:
            self._deny(self._retire(jobid).message, jobid, error)
            return
        if resources is None:
            self._policy.did_not_fit(jobid)
        else:
            self._grant(self._retire(jobid), jobid, resources)

    def _grant(self, job: _Pending, jobid: int, resources: ResourceSet) -> None:
        notes: dict[str, Any] = {"resource_summary": resources.summary()}
        if job.annotated:
            notes["reason_pending"] = None
        self._endpoint.respond(
            job.message, AllocResponse(jobid, AllocType.SUCCESS, resources, {"sched": notes})
        )

    def _deny(self, message: Message, jobid: int, error: Exception) -> None:
        """An error response would stop all scheduling (RFC 27), so even our own faults deny one job."""
        note = str(error)
        if not isinstance(error, Refusal):
            self._log.exception("sched", f"matching job {jobid}", error)
            note = f"internal error in the scheduler: {error!r}"
        self._endpoint.respond(message, AllocResponse(jobid, AllocType.DENY, note=note))

    def _retire(self, jobid: int) -> _Pending:
        self._policy.remove(jobid)
        return self._pending.pop(jobid)

    def _disconnected(self, sender: str) -> None:
        for jobid in [jobid for jobid, job in self._pending.items() if job.message.sender == sender]:
            self._retire(jobid)
        self._wake()


def _masks(properties: dict[str, str] | None) -> dict[str, int]:
    return {name: idset.decode(ranks) for name, ranks in (properties or {}).items()}
