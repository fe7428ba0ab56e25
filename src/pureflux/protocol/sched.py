"""Payloads of the resource allocation protocol (RFC 27)."""

from enum import IntEnum, StrEnum
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field

from pureflux.formats.resource_set import ResourceSet
from pureflux.formats.sweep import Variant


class QueuePolicy(StrEnum):
    FCFS = "fcfs"
    EASY = "easy"
    CONSERVATIVE = "conservative"


class Policies(Struct, frozen=True):
    """What the configuration tells the scheduler."""

    default: QueuePolicy = QueuePolicy.EASY
    queues: dict[str, QueuePolicy] = {}


class Hello(Struct, frozen=True):
    """job-manager.sched-hello, which streams one Holding per job that has resources."""

    partial_ok: bool = field(name="partial-ok", default=False)


class Holding(Struct, frozen=True, omit_defaults=True):
    id: int
    priority: int
    userid: int
    t_submit: float
    #: Beyond the RFC; it saves the scheduler a lookup.
    R: ResourceSet
    #: An idset of the ranks that the job has given back.
    free: str | None = None


class Ready(Struct, frozen=True, omit_defaults=True):
    """job-manager.sched-ready"""

    mode: Literal["limited", "unlimited"]
    limit: Annotated[int, Meta(ge=1, le=2**31 - 1)] | None = None


class QueueDepth(Struct, frozen=True):
    count: int


class AllocRequest(Struct, frozen=True, gc=False):
    """sched.alloc, which has no matchtag: its responses carry the job's ID."""

    id: int
    priority: int
    userid: int
    jobspec: Variant
    t_submit: float = 0.0


class AllocType(IntEnum):
    SUCCESS = 0
    ANNOTATE = 1
    DENY = 2
    CANCEL = 3


class AllocResponse(Struct, frozen=True, omit_defaults=True, gc=False):
    id: int
    type: AllocType
    #: The job manager stores it with the alloc event. If absent, the scheduler has put it in the KVS.
    R: ResourceSet | None = None
    annotations: dict[str, Any] | None = None
    note: str | None = None


class CancelAlloc(Struct, frozen=True):
    """sched.cancel, which gets no response of its own."""

    id: int


class Prioritize(Struct, frozen=True):
    """sched.prioritize, with pairs of job ID and priority. It gets no response."""

    jobs: list[tuple[int, int]]


class Free(Struct, frozen=True, gc=False):
    """sched.free, which gets no response."""

    id: int
    R: ResourceSet | None = None
    final: bool = True


class Expiration(Struct, frozen=True):
    """sched.expiration, which asks whether a job may end at another time, and the event job-expiration.

    0 means never. The reply may have an `expiration` of its own, if the instance itself ends.
    """

    id: int
    expiration: float


class FeasibilityCheck(Struct, frozen=True):
    """feasibility.check, which fails with the reason if the job could never run."""

    jobspec: Variant
