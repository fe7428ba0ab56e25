"""Requests that wait for jobs: until a queue is empty or idle, or until a waitable job has ended."""

import asyncio
import errno
import os
from collections import OrderedDict
from collections.abc import Callable
from typing import Final

from pureflux.broker.endpoint import method
from pureflux.jobs.finder import Finder
from pureflux.jobs.job import Job
from pureflux.jobs.machine import Machine
from pureflux.protocol import jobs
from pureflux.protocol.message import Message
from pureflux.store.journal import Journal

_UNREAPED_SETTING: Final = "unreaped:"


class Waits:
    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._waiting: dict[asyncio.Future[None], Callable[[], bool]] = {}

    def check(self) -> None:
        for reached, condition in self._waiting.items():
            if not reached.done() and condition():
                reached.set_result(None)

    async def until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            reached: asyncio.Future[None] = asyncio.get_running_loop().create_future()
            self._waiting[reached] = condition
            try:
                await reached
            finally:
                del self._waiting[reached]

    def active_in(self, queue: str | None) -> int:
        """The number of active jobs in a named queue, or in all."""
        return len(self._machine.jobs) if queue is None else self._machine.queue_sizes[queue]

    def is_idle(self, queue: str | None) -> bool:
        machine = self._machine
        busy = machine.running, machine.queue.sent
        if queue is None:
            return not any(busy) and not machine.has_deferred
        return not machine.has_deferred and all(job.queue != queue for some in busy for job in some.values())


class Reaping:
    """Keeps the result of each waitable job until it has been waited for, once."""

    def __init__(self, journal: Journal, waits: Waits, finder: Finder) -> None:
        self._finder = finder
        self._journal = journal
        self._waits = waits
        saved = sorted(
            (int(jobid), failure) for jobid, failure in journal.settings(_UNREAPED_SETTING).items()
        )
        #: The failure of each job that has ended, or "", by its first ID.
        self._unreaped: OrderedDict[int, str] = OrderedDict(saved)
        self._active: set[int] = set()

    def job_added(self, job: Job) -> None:
        if job.flags & jobs.SUBMIT_WAITABLE:
            self._active.add(job.first_attempt)

    def job_ended(self, job: Job) -> None:
        if job.first_attempt in self._active and not job.next_attempt:
            self._active.remove(job.first_attempt)
            self._unreaped[job.first_attempt] = failure = _failure(job)
            self._journal.save_setting(f"{_UNREAPED_SETTING}{job.first_attempt}", failure)

    def forget(self, jobid: int) -> None:
        if self._unreaped.pop(jobid, None) is not None:
            self._journal.save_setting(f"{_UNREAPED_SETTING}{jobid}", None)

    @method("job-manager.wait")
    async def wait(self, request: Message, payload: jobs.Wait) -> jobs.Waited:
        if payload.id in jobs.ANY_JOB:
            await self._waits.until(lambda: bool(self._unreaped) or not self._active)
            if (jobid := next(iter(self._unreaped), None)) is None:
                raise OSError(errno.ECHILD, "there are no more waitable jobs")
        else:
            outcome = self._finder.outcome(payload.id)
            jobid = outcome.first_attempt if outcome else payload.id
            await self._waits.until(lambda: jobid not in self._active)
            if jobid not in self._unreaped:
                raise OSError(errno.ECHILD, "invalid job id, or job may be inactive and not waitable")
        failure = self._unreaped[jobid]
        self.forget(jobid)
        return jobs.Waited(jobid, not failure, failure)


def _failure(job: Job) -> str:
    if job.fatal_exception and job.exception:
        return f"Fatal exception type={job.fatal_exception} {job.exception.get('note', '')}".rstrip()
    status = job.waitstatus or 0
    if os.WIFSIGNALED(status):
        return f"task(s) were killed by signal {os.WTERMSIG(status)}"
    return f"task(s) exited with exit code {os.WEXITSTATUS(status)}" if status else ""
