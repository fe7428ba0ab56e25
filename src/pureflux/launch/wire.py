"""Orders go down the tree to the agents, and reports come up, in lists, as MessagePack."""

import asyncio
import itertools
from collections.abc import Callable
from typing import Final, Generic, TypeVar

import msgspec
from msgspec import Struct

from pureflux.formats.resource_set import ResourceSet
from pureflux.formats.sweep import Template
from pureflux.launch.config import NodeConfig

T = TypeVar("T")

RELAY_SERVICE: Final = "job-relay"
#: A streaming RPC from an agent, whose responses are its orders.
AGENT_ORDERS_TOPIC: Final = "job-relay.agent-orders"
AGENT_REPORTS_TOPIC: Final = "job-relay.agent-reports"
#: A streaming RPC from a broker to its child, whose responses are the child's reports.
CHILD_REPORTS_TOPIC: Final = "job-relay.child-reports"
CHILD_ORDERS_TOPIC: Final = "job-relay.child-orders"
#: Answered once all that was reported before it is on disk.
SYNC_TOPIC: Final = "job-relay.sync"

EXEC_EVENTLOG: Final = "guest.exec.eventlog"
INPUT: Final = "guest.input"
OUTPUT: Final = "guest.output"

#: The start of the name of a shell's service. The job's ID follows, in decimal.
SHELL_SERVICE: Final = "job-exec.shell-"
TMPDIR_VARIABLE: Final = "FLUX_JOB_TMPDIR"

_UNHURRIED_SECONDS: Final = 0.002
_FULL_BATCH_BYTES: Final = 1 << 20


class AgentSettings(Struct, frozen=True):
    """An agent's command line."""

    name: str
    broker_pid: int
    node: NodeConfig
    #: How many files it may have open.
    descriptors: int
    #: The directory and the soft limits of a job that names none.
    cwd: str
    limits: tuple[tuple[int, int], ...]
    #: The folder of our commands.
    scripts: str


class AgentName(Struct, frozen=True):
    name: str


class Launch(Struct, frozen=True, gc=False):
    """A job to start, as a broker holds it. `Start` is its form on the wire."""

    id: int
    template: Template
    values: tuple[str, ...]
    resources: ResourceSet
    R: bytes
    expiration: float


class Part(Struct, frozen=True, array_like=True, gc=False):
    """Which of a job's several shells this is: its broker, and its index. The first one leads."""

    rank: int
    nodeid: int


class _Item(Struct, frozen=True, array_like=True, tag=True, gc=False):
    pass


class Define(_Item, frozen=True):
    """A template, which later orders name by its number."""

    template: int
    jobspec: bytes
    paths: tuple[tuple[str | int, ...], ...]


class Forget(_Item, frozen=True):
    template: int


class Start(_Item, frozen=True):
    id: int
    template: int
    values: tuple[str, ...]
    #: Without its times, so that equal allocations are equal bytes.
    R: bytes
    expiration: float
    #: For an agent. None if its shell runs the whole job.
    part: Part | None


class Kill(_Item, frozen=True):
    id: int
    signum: int


class Terminate(_Item, frozen=True):
    """End a job with a signal, and then by force."""

    id: int
    signum: int


class Abandon(_Item, frozen=True):
    """The job goes on without these lost brokers."""

    id: int
    ranks: str


class Expire(_Item, frozen=True):
    """The job's new time limit. 0 is never."""

    id: int
    expiration: float


class Feed(_Item, frozen=True):
    """Standard input. `Fed` answers it, unless the job finishes first."""

    id: int
    serial: int
    ranks: str
    data: bytes
    eof: bool


# The shells of a job tell each other the next six. Each goes up as a report, and comes down as an order.


class Started(_Item, frozen=True):
    """To the leader, once every shell has started its tasks."""

    id: int
    has_tasks: bool


class Exited(_Item, frozen=True):
    """To all, after `Started`: the first task to exit, and its wait status."""

    id: int
    task: int
    pid: int
    status: int


class Barrier(_Item, frozen=True):
    """To all, once every task is at a PMI barrier."""

    id: int
    keys: dict[bytes, bytes]


class Output(_Item, frozen=True):
    """To the leader, from the broker `rank`: output that has one writer for the whole job."""

    id: int
    rank: int
    stream: str
    task: int
    data: bytes
    #: If not 0, the leader answers with a `Credit` of that size when it has room for more.
    credit: int


class Credit(_Item, frozen=True):
    id: int
    rank: int
    size: int


class Drained(_Item, frozen=True):
    """To the leader, once its own tasks are gone and every other shell has finished."""

    id: int


_AmongShells = Started | Exited | Barrier | Output | Credit | Drained
JobOrder = Kill | Terminate | Abandon | Expire | Feed | _AmongShells
Order = Define | Forget | Start | JobOrder


class Append(_Item, frozen=True):
    id: int
    key: str
    events: bytes
    #: Of those that the shells of a job send under one such name, only the first is kept.
    once: str = ""


class Spawned(_Item, frozen=True):
    """Lets the tasks be found if their agent dies."""

    id: int
    pids: list[int]


class Fed(_Item, frozen=True):
    id: int
    serial: int
    #: False if no task of the job reads its standard input any more.
    wanted: bool
    #: Whether a task has read it, so that other shells need not be waited for.
    taken: bool = False


class Failed(_Item, frozen=True):
    id: int
    note: str
    #: The job's exit code, or 0 if its tasks decide that.
    code: int


class Lost(_Item, frozen=True):
    """Some of a job's brokers cannot be reached. `ranks` is an idset."""

    id: int
    ranks: str


class Finished(_Item, frozen=True):
    """The last report of a job. `status` is a wait status."""

    id: int
    status: int


Report = Append | Spawned | Fed | Failed | Lost | Finished | _AmongShells

decode_orders: Final = msgspec.msgpack.Decoder(list[Order]).decode
decode_reports: Final = msgspec.msgpack.Decoder(list[Report]).decode
_encode: Final = msgspec.msgpack.Encoder().encode


class Batcher(Generic[T]):
    """Sends what is added in one turn of the loop as one message."""

    def __init__(
        self, send: Callable[[bytes], None], merge: Callable[[list[T]], list[T]] | None = None
    ) -> None:
        self._send = send
        self._merge = merge
        self._loop = asyncio.get_running_loop()
        self._items: list[T] = []
        self._bytes = 0
        self._due = False
        self._timer: asyncio.TimerHandle | None = None

    def add(self, item: T, size: int = 0) -> None:
        if not self._due:
            self._due = True
            self._loop.call_soon(self.flush)
        self.add_unhurried(item, size)

    def add_unhurried(self, item: T, size: int) -> None:
        """Let it wait a moment for others, unless one of those is in a hurry."""
        self._items.append(item)
        self._bytes += size
        if self._bytes > _FULL_BATCH_BYTES:
            self.flush()
        elif not self._due and not self._timer:
            self._timer = self._loop.call_later(_UNHURRIED_SECONDS, self.flush)

    def flush(self) -> None:
        self._due = False
        if self._timer:
            self._timer.cancel()
            self._timer = None
        if self._items:
            items, self._items, self._bytes = self._items, [], 0
            self._send(_encode(self._merge(items) if self._merge else items))


def size_of(item: JobOrder | Report) -> int:
    """About how many bytes it has, if that may be many."""
    if isinstance(item, Append):
        return len(item.events)
    if isinstance(item, Barrier):
        return sum(map(len, item.keys.values()))
    return len(item.data) if isinstance(item, Feed | Output) else 0


def join_appends(reports: list[Report]) -> list[Report]:
    """Make one of each run of appends to the same key."""

    def place(report: Report) -> tuple[int, str] | None:
        return (report.id, report.key) if isinstance(report, Append) and not report.once else None

    joined: list[Report] = []
    for where, run in itertools.groupby(reports, place):
        if where:
            joined.append(Append(*where, b"".join(item.events for item in run if isinstance(item, Append))))
        else:
            joined += run
    return joined


def tmpdir_prefix(rundir: str) -> str:
    return f"{rundir}/jobtmp-"


def tmpdir_of(rundir: str, jobid: int) -> str:
    return f"{tmpdir_prefix(rundir)}{jobid}"
