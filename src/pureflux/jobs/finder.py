"""Finds a job by its ID, following its retries to the latest attempt."""

from typing import Any

from pureflux.jobs.job import Job
from pureflux.jobs.machine import Machine
from pureflux.plugin import Outcome
from pureflux.store.records import JobRecords


class Finder:
    def __init__(self, machine: Machine, records: JobRecords) -> None:
        self._machine = machine
        self._records = records

    def latest(self, jobid: int) -> Job | dict[str, Any] | None:
        """An active job, or the summary of a finished one."""
        while not (job := self._machine.jobs.get(jobid) or self._machine.retries.get(jobid)):
            summary = self._records.summary(jobid)
            if not summary or "next_attempt" not in summary:
                return summary
            jobid = summary["next_attempt"]
        return job

    def active(self, jobid: int, errnum: int) -> Job:
        found = self.latest(jobid)
        if isinstance(found, Job):
            return found
        raise OSError(errnum, "job is inactive" if found else "unknown job id")

    def outcome(self, jobid: int) -> Outcome | None:
        found = self.latest(jobid)
        if isinstance(found, Job):
            started = found.started or found.attempt > 1
            allocated = started or found.t_run is not None
            return Outcome(
                found.first_attempt, found.userid, started, False, False, found.fatal_exception, allocated
            )
        if found is None:
            return None
        fatal = found["exception_type"] if found.get("exception_severity") == 0 else None
        started = "waitstatus" in found or "attempt" in found
        first, allocated = found.get("first_attempt", found["id"]), started or "t_run" in found
        return Outcome(first, found["userid"], started, True, found["success"], fatal, allocated)
