"""The job-manager service: runs the state machine, and carries out its effects."""

import asyncio
import contextlib
import errno
import time
from collections import Counter
from collections.abc import Callable

from pureflux.broker.endpoint import Endpoint, method
from pureflux.broker.router import Router
from pureflux.formats import eventlog
from pureflux.formats.eventlog import Event
from pureflux.formats.resource_set import ResourceSet
from pureflux.jobs.control import Control, Waits
from pureflux.jobs.exec_link import ExecLink
from pureflux.jobs.job import Context, Job
from pureflux.jobs.machine import Machine
from pureflux.jobs.sched_link import SchedLink
from pureflux.jobs.summary import summarize
from pureflux.protocol.jobs import JobIds, State
from pureflux.protocol.message import Message
from pureflux.store.records import JobRecords, Record

Follower = Callable[[int, Event], None]


class JobManager:
    def __init__(self, router: Router, records: JobRecords) -> None:
        #: For each job ID, who is told of its events as they happen.
        self.followers: dict[int, list[Follower]] = {}
        #: How many jobs have ended with each result.
        self.results = Counter(records.count_results())
        self.machine = Machine(self)
        self._owner = router.owner
        self._records = records
        self._endpoint = endpoint = Endpoint(router, "job-manager")
        self._waits = Waits(self.machine)
        self._sched = SchedLink(endpoint, self.machine, records, self._waits.check)
        self._exec = ExecLink(endpoint, self.machine, records.journal)
        control = Control(self.machine, records, self._exec)
        endpoint.serve(self, self._sched, self._exec, self._waits, control)
        for record in records.load_active():
            self.machine.restore(self._replayed(record), time.time())

    async def wind_down(self, seconds: float) -> None:
        """Start no more jobs, cancel those that run, and wait so long for them. Pending ones stay."""
        self.machine.queue.stop()
        note = "the instance is shutting down"
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._waits.until(lambda: not self.machine.queue.sent)
                for job in list(self.machine.running.values()):
                    if job.state is State.RUN:
                        cancel = {"type": "cancel", "severity": 0, "note": note, "userid": self._owner}
                        self.machine.raise_exception(job, time.time(), cancel)
                await self._waits.until(lambda: not self.machine.running)

    def close(self) -> None:
        self._endpoint.close()

    @method("job-manager.submit")
    def submit(self, request: Message, payload: JobIds) -> None:
        """Ingest has stored these jobs."""
        now = time.time()
        for jobid in payload.jobs:
            record = self._records.get(jobid)
            if jobid in self.machine.jobs or not record.active:
                raise OSError(errno.EEXIST, f"job {jobid} was submitted before")
            self.machine.add(self._replayed(record), now)

    def _replayed(self, record: Record) -> Job:
        job = Job(record.id, record.variant())
        job.replay(eventlog.decode(self._records.read(record, "eventlog")))
        if job.t_run is not None:
            job.R = ResourceSet.decode(self._records.read(record, "R"))
        return job

    # The machine's effects.

    def record(self, job: Job, timestamp: float, name: str, context: Context | None) -> None:
        self._records.append(job.id, "eventlog", eventlog.encode(timestamp, name, context))
        if followers := self.followers.get(job.id):
            event = Event(timestamp, name, context)
            for follower in followers:
                follower(job.id, event)

    def store_resources(self, job: Job, R: ResourceSet) -> None:
        self._records.put(job.id, "R", R.encode())

    def request_alloc(self, job: Job) -> None:
        self._sched.request_alloc(job)

    def cancel_alloc(self, job: Job) -> None:
        self._sched.cancel_alloc(job)

    def reprioritize(self, job: Job) -> None:
        self._sched.reprioritize(job)

    def free(self, job: Job, R: ResourceSet) -> None:
        self._sched.free(job, R)

    def start(self, job: Job, R: ResourceSet, *, reattach: bool) -> None:
        self._exec.start(job, R, reattach=reattach)

    def interrupt(self, job: Job, exception: Context) -> None:
        self._exec.interrupt(job, exception)

    def retire(self, job: Job) -> None:
        summary = summarize(job)
        self._records.retire(job.id, summary["t_inactive"], summary["result"], summary)
        self.results[summary["result"]] += 1
        self.followers.pop(job.id, None)
        self._waits.check()
