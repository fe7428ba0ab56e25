"""A job's state, and how each event of RFC 21 changes it. Live events and replay both go through `apply`."""

from collections.abc import Iterable
from typing import Any, Final

import msgspec

from pureflux.formats.eventlog import Event
from pureflux.formats.resource_set import ResourceSet
from pureflux.formats.sweep import Variant
from pureflux.protocol.jobs import URGENCY_EXPEDITE, Result, State

PRIORITY_HOLD: Final = 0
PRIORITY_MAX: Final = 2**32 - 1

Context = dict[str, Any]


class Job(msgspec.Struct, gc=False):
    id: int
    jobspec: Variant
    state: State = State.NEW
    userid: int = 0
    urgency: int = 0
    flags: int = 0
    priority: int | None = None
    t_submit: float = 0.0
    t_depend: float | None = None
    t_priority: float | None = None
    t_sched: float | None = None
    t_run: float | None = None
    t_cleanup: float | None = None
    t_inactive: float | None = None
    R: ResourceSet | None = None
    #: From alloc until free.
    has_resources: bool = False
    #: Whether the exec service has let go of all the resources.
    released: bool = False
    waitstatus: int | None = None
    #: The context of the first of its most severe exceptions.
    exception: Context | None = None
    annotations: Context | None = None

    def apply(self, timestamp: float, name: str, context: Context | None) -> None:
        """Events that change nothing, known or not, are passed over."""
        if update := _UPDATES.get(name):
            update(self, timestamp, context or {})

    def replay(self, events: Iterable[Event]) -> None:
        for event in events:
            self.apply(event.timestamp, event.name, event.context)

    def annotate(self, changes: Context) -> None:
        self.annotations = _merged(self.annotations or {}, changes) or None

    @property
    def result(self) -> Result:
        if self.exception and self.exception["severity"] == 0:
            return _RESULT_OF_EXCEPTION.get(self.exception["type"], Result.FAILED)
        return Result.COMPLETED if self.waitstatus == 0 else Result.FAILED


def priority_for(urgency: int) -> int:
    """RFC 30: a held job gets the lowest priority, and an expedited one the highest."""
    return PRIORITY_MAX if urgency == URGENCY_EXPEDITE else urgency


def _merged(old: Context, changes: Context) -> Context:
    """RFC 27's rules. Neither argument is changed, since both may be in messages."""
    merged = dict(old)
    for key, value in changes.items():
        if isinstance(value, dict):
            inner = merged.get(key)
            value = _merged(inner if isinstance(inner, dict) else {}, value) or None
        if value is None:
            merged.pop(key, None)
        else:
            merged[key] = value
    return merged


def _submit(job: Job, timestamp: float, context: Context) -> None:
    job.t_submit = timestamp
    job.userid, job.urgency, job.flags = context["userid"], context["urgency"], context["flags"]


def _validate(job: Job, timestamp: float, context: Context) -> None:
    if job.state is State.NEW:
        job.state, job.t_depend = State.DEPEND, timestamp


def _depend(job: Job, timestamp: float, context: Context) -> None:
    if job.state is State.DEPEND:
        job.state, job.t_priority = State.PRIORITY, timestamp


def _priority(job: Job, timestamp: float, context: Context) -> None:
    job.priority = context["priority"]
    if job.state is State.PRIORITY:
        job.state, job.t_sched = State.SCHED, job.t_sched or timestamp


def _urgency(job: Job, timestamp: float, context: Context) -> None:
    job.urgency = context["urgency"]


def _restart(job: Job, timestamp: float, context: Context) -> None:
    if job.state is State.SCHED:
        job.state = State.PRIORITY


def _alloc(job: Job, timestamp: float, context: Context) -> None:
    job.has_resources = True
    job.annotations = context.get("annotations")
    if job.state is State.SCHED:
        job.state, job.t_run = State.RUN, timestamp


def _finish(job: Job, timestamp: float, context: Context) -> None:
    job.waitstatus = context["status"]
    if job.state is State.RUN:
        job.state, job.t_cleanup = State.CLEANUP, timestamp


def _exception(job: Job, timestamp: float, context: Context) -> None:
    if job.exception is None or context["severity"] < job.exception["severity"]:
        job.exception = context
    if context["severity"] == 0 and job.state < State.CLEANUP:
        job.state, job.t_cleanup = State.CLEANUP, timestamp


def _release(job: Job, timestamp: float, context: Context) -> None:
    job.released = job.released or context["final"]


def _free(job: Job, timestamp: float, context: Context) -> None:
    job.has_resources = False


def _clean(job: Job, timestamp: float, context: Context) -> None:
    job.state, job.t_inactive = State.INACTIVE, timestamp


def _memo(job: Job, timestamp: float, context: Context) -> None:
    job.annotate({"user": context})


_RESULT_OF_EXCEPTION: Final = {"cancel": Result.CANCELED, "timeout": Result.TIMEOUT}
_UPDATES: Final = {
    "submit": _submit,
    "validate": _validate,
    "depend": _depend,
    "priority": _priority,
    "urgency": _urgency,
    "flux-restart": _restart,
    "alloc": _alloc,
    "finish": _finish,
    "exception": _exception,
    "release": _release,
    "free": _free,
    "clean": _clean,
    "memo": _memo,
}
