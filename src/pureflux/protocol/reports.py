"""Payloads of pureflux's own reports: why a job waits, and what is in use of every type of resource."""

from msgspec import Struct

from pureflux.formats.sweep import Variant
from pureflux.protocol.jobs import JobId

#: A reason names no more jobs than this.
MAX_NAMED_JOBS = 5


class Reason(Struct, frozen=True, omit_defaults=True):
    #: One word for programs. docs/inspecting.md lists them.
    cause: str
    text: str
    #: The first few of the jobs that it is about.
    jobs: list[int] = []
    #: When it will cease to hold, if that is known.
    until: float | None = None


class WhyJob(Struct, frozen=True):
    """job-manager.why"""

    id: JobId


class WhyRequest(Struct, frozen=True):
    """sched.why, which may ask about a job that the scheduler has not been sent."""

    id: int
    jobspec: Variant


class Explanation(Struct, frozen=True, omit_defaults=True):
    """The reply to job-manager.why, where `id` is that of the job's latest attempt, and to sched.why."""

    id: int
    reasons: list[Reason]
    t_estimate: float | None = None


class Amount(Struct, frozen=True, omit_defaults=True):
    """How much of a type each of some nodes has, or with no `ranks`, how much lies outside nodes."""

    type: str
    total: float
    used: float
    unit: str = ""
    ranks: str | None = None


class Amounts(Struct, frozen=True):
    """The reply to sched.resource-amounts. It leaves out nodes, cores and GPUs, which R counts."""

    amounts: list[Amount]


class TreeOf(Struct, frozen=True, omit_defaults=True):
    """sched.resource-tree"""

    #: Ranks or hosts.
    targets: str | None = None


class Branch(Struct, frozen=True, omit_defaults=True):
    """The reply to sched.resource-tree: vertices that are folded together. The numbers are for them all."""

    type: str
    total: float
    used: float
    #: Only pools have one, which may be empty.
    unit: str | None = None
    #: A hostlist for nodes, an idset for vertices outside them, and a list for the units of a channel.
    names: str = ""
    down: bool = False
    children: list["Branch"] = []
