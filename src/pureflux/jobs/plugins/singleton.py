"""The dependency singleton: a job waits until no other of its user and name is ahead of it."""

from collections import OrderedDict
from collections.abc import Mapping
from typing import Any, Final

from pureflux.jobs.plugins.after import refuse_other_keys
from pureflux.plugin import Dependency, Instance, Job, Plugin, Refused, Request
from pureflux.protocol.reports import MAX_NAMED_JOBS, Reason

_SCHEME: Final = "singleton"


class _Line:
    def __init__(self, ahead: set[int]) -> None:
        #: The IDs of the active jobs of this name that do not wait here.
        self.ahead = ahead
        self.waiting: OrderedDict[int, Job] = OrderedDict()


class Singleton(Plugin):
    schemes = (_SCHEME,)

    def __init__(self, instance: Instance, conf: Mapping[str, Any]) -> None:
        super().__init__(instance, conf)
        #: Only names that a singleton has asked about are followed.
        self._lines: dict[tuple[int, str], _Line] = {}
        self._line_of: dict[int, tuple[int, str]] = {}

    def check_dependency(self, request: Request, dependency: Dependency) -> None:
        refuse_other_keys(dependency)
        if not request.system.get("job", {}).get("name"):
            raise Refused("dependency singleton needs a job name; add --job-name")

    def job_added(self, job: Job) -> None:
        if self._lines and (line := self._lines.get(_key(job))) and not _must_wait(job):
            line.ahead.add(job.id)
            self._line_of[job.id] = _key(job)

    def add_dependency(self, job: Job, dependency: Dependency) -> None:
        self.instance.add_dependency(job, _SCHEME)
        key = self._line_of[job.id] = _key(job)
        if key not in self._lines:
            ahead = {
                other.id for other in self.instance.jobs() if _key(other) == key and not _must_wait(other)
            }
            self._lines[key] = _Line(ahead)
            self._line_of.update(dict.fromkeys(ahead, key))
        self._lines[key].waiting[job.id] = job
        self._advance(key)

    def job_ended(self, job: Job) -> None:
        if key := self._line_of.pop(job.id, None):
            self._lines[key].ahead.discard(job.id)
            self._lines[key].waiting.pop(job.id, None)
            self._advance(key)

    def explain(self, job: Job, description: str) -> Reason | None:
        if description != _SCHEME or job.id not in self._line_of:
            return None
        line = self._lines[self._line_of[job.id]]
        ahead = [*sorted(line.ahead), *(other for other in line.waiting if other < job.id)]
        text = f"it is a singleton, and waits for {len(ahead)} more named {job.name} to end"
        return Reason("dependency", text, ahead[:MAX_NAMED_JOBS])

    def _advance(self, key: tuple[int, str]) -> None:
        line = self._lines[key]
        if line.ahead:
            return
        if line.waiting:
            jobid, job = line.waiting.popitem(last=False)
            line.ahead.add(jobid)
            self.instance.remove_dependency(job, _SCHEME)
        else:
            del self._lines[key]


def _key(job: Job) -> tuple[int, str]:
    return job.userid, job.name


def _must_wait(job: Job) -> bool:
    """Whether the job is a singleton that has yet to be let through."""
    asks = job.id == job.first_attempt and any(each["scheme"] == _SCHEME for each in job.dependencies)
    return asks and not job.has_met(_SCHEME)
