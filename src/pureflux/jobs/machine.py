"""The state machine of all active jobs (RFC 21). It has no I/O and no clock.

Time comes in with each stimulus, and what must be done goes out through `Effects`.
"""

from typing import Protocol

from pureflux.formats.resource_set import ResourceSet
from pureflux.jobs.job import Context, Job, priority_for
from pureflux.jobs.queue import AllocQueue, Requests
from pureflux.protocol.jobs import SUBMIT_DEBUG, State


class Effects(Requests, Protocol):
    def record(self, job: Job, timestamp: float, name: str, context: Context | None) -> None: ...
    def store_resources(self, job: Job, R: ResourceSet) -> None: ...
    def free(self, job: Job, R: ResourceSet) -> None: ...
    def start(self, job: Job, R: ResourceSet, *, reattach: bool) -> None: ...
    def interrupt(self, job: Job, exception: Context) -> None: ...
    def retire(self, job: Job) -> None: ...


class Machine:
    def __init__(self, effects: Effects) -> None:
        self.jobs: dict[int, Job] = {}
        #: The jobs that have resources.
        self.running: dict[int, Job] = {}
        #: The IDs of the jobs whose start request is in flight.
        self.starting: set[int] = set()
        self.queue = AllocQueue(effects)
        self._effects = effects
        self._exec_ready = False
        #: The IDs of the jobs that an earlier exec service may have started.
        self._orphans: set[int] = set()

    def add(self, job: Job, now: float) -> None:
        """Take a job that has just been submitted."""
        self.jobs[job.id] = job
        self._advance(job, now)

    def restore(self, job: Job, now: float) -> None:
        """Take a job that was replayed from an earlier run."""
        self._post(job, now, "flux-restart")
        if job.has_resources:
            self.running[job.id] = job
            self._orphans.add(job.id)
        self.add(job, now)

    def raise_exception(self, job: Job, now: float, exception: Context) -> None:
        self._post(job, now, "exception", exception)
        if job.id in self.starting:
            self._effects.interrupt(job, exception)
        if exception["severity"] == 0:
            self._advance(job, now)

    def set_urgency(self, job: Job, now: float, urgency: int, userid: int) -> None:
        self._post(job, now, "urgency", {"userid": userid, "urgency": urgency})
        if job.state is State.SCHED and job.priority != priority_for(urgency):
            self._post(job, now, "priority", {"priority": priority_for(urgency)})
            self.queue.add(job)

    def add_memo(self, job: Job, now: float, memo: Context) -> None:
        self._post(job, now, "memo", memo)

    def granted(self, job: Job, now: float, R: ResourceSet, annotations: Context | None) -> None:
        self.queue.answered(job)
        if job.state is State.SCHED:
            job.R = R
            self.running[job.id] = job
            self._effects.store_resources(job, R)
            if annotations:
                job.annotate(annotations)
            self._post(job, now, "alloc", {"annotations": job.annotations} if job.annotations else None)
        else:  # the grant crossed a cancellation
            self._effects.free(job, R)
        self._advance(job, now)
        self.queue.send()

    def denied(self, job: Job, now: float, note: str, userid: int) -> None:
        if job.state is State.SCHED:
            self._post(
                job, now, "exception", {"type": "alloc", "severity": 0, "note": note, "userid": userid}
            )
        self.withdrawn(job, now)

    def withdrawn(self, job: Job, now: float) -> None:
        """The scheduler has let go of the job's request."""
        self.queue.answered(job)
        self._reconsider(job, now)
        self.queue.send()

    def scheduler_lost(self, now: float) -> None:
        for job in self.queue.scheduler_lost():
            self._reconsider(job, now)

    def exec_ready(self, now: float) -> None:
        self._exec_ready = True
        for job in list(self.running.values()):
            self._advance(job, now)

    def exec_lost(self) -> None:
        self._exec_ready = False
        self._orphans |= self.starting
        self.starting.clear()

    def started(self, job: Job, now: float) -> None:
        self._post(job, now, "start")

    def finished(self, job: Job, now: float, status: int) -> None:
        self._post(job, now, "finish", {"status": status})

    def released(self, job: Job, now: float, ranks: str, *, final: bool) -> None:
        self._post(job, now, "release", {"ranks": ranks, "final": final})
        if final:
            self.starting.remove(job.id)
            self._advance(job, now)

    def _post(self, job: Job, now: float, name: str, context: Context | None = None) -> None:
        self._effects.record(job, now, name, context)
        job.apply(now, name, context)

    def _debug(self, job: Job, now: float, name: str) -> None:
        if job.flags & SUBMIT_DEBUG:
            self._post(job, now, name)

    def _reconsider(self, job: Job, now: float) -> None:
        if job.annotations:
            job.annotate({"sched": None})
        self._advance(job, now)

    def _advance(self, job: Job, now: float) -> None:
        """Do all that the job's state calls for. Calling it again does no harm."""
        if job.state is State.NEW:
            self._post(job, now, "validate")
        if job.state is State.DEPEND:
            self._post(job, now, "depend")
        if job.state is State.PRIORITY:
            self._post(job, now, "priority", {"priority": priority_for(job.urgency)})
            self._debug(job, now, "debug.alloc-request")
        if job.state is State.SCHED:
            self.queue.add(job)
        elif job.state is State.RUN and not job.released:
            self._start(job, now)
        else:
            self._clean_up(job, now)

    def _start(self, job: Job, now: float) -> None:
        if self._exec_ready and job.R is not None and job.id not in self.starting:
            self._debug(job, now, "debug.start-request")
            self.starting.add(job.id)
            self._effects.start(job, job.R, reattach=job.id in self._orphans)
            self._orphans.discard(job.id)
            if job.state is State.CLEANUP and job.exception:
                self._effects.interrupt(job, job.exception)

    def _clean_up(self, job: Job, now: float) -> None:
        if job.state is State.RUN:
            note = "the exec service released the job before it had finished"
            self._post(job, now, "exception", {"type": "exec", "severity": 0, "note": note})
        self.queue.withdraw(job)
        if job.id in self._orphans and job.waitstatus is None and not job.released:
            self._start(job, now)  # its tasks may be alive
            return
        if job.id in self.starting or job.id in self.queue.sent:
            return
        if job.has_resources and job.R is not None:
            self._debug(job, now, "debug.free-request")
            self._effects.free(job, job.R)
            self._post(job, now, "free")
        self._post(job, now, "clean")
        del self.jobs[job.id]
        self.running.pop(job.id, None)
        self._orphans.discard(job.id)
        self._effects.retire(job)
