"""What the exec service and its agents tell each other: lists of orders and of reports, as MessagePack."""

import asyncio
from collections.abc import Callable
from typing import Final, Generic, TypeVar

import msgspec
from msgspec import Struct

from pureflux.launch.config import NodeConfig

T = TypeVar("T")

#: A streaming RPC from an agent, whose responses are its orders.
ORDERS_TOPIC: Final = "job-exec.agent-orders"
REPORTS_TOPIC: Final = "job-exec.agent-reports"
#: Answered once all that was reported before it is on disk.
SYNC_TOPIC: Final = "job-exec.agent-sync"

EXEC_EVENTLOG: Final = "guest.exec.eventlog"
INPUT: Final = "guest.input"
OUTPUT: Final = "guest.output"

#: The start of the name of a shell's service. The job's ID follows, in decimal.
SHELL_SERVICE: Final = "job-exec.shell-"
TMPDIR_VARIABLE: Final = "FLUX_JOB_TMPDIR"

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


class Kill(_Item, frozen=True):
    id: int
    signum: int


class Terminate(_Item, frozen=True):
    """End a job with a signal, and then by force."""

    id: int
    signum: int


class Feed(_Item, frozen=True):
    """Standard input. `Fed` answers it, unless the job finishes first."""

    id: int
    serial: int
    ranks: str
    data: bytes
    eof: bool


Order = Define | Forget | Start | Kill | Terminate | Feed


class Append(_Item, frozen=True):
    id: int
    key: str
    events: bytes


class Spawned(_Item, frozen=True):
    """Lets the tasks be found if their agent dies."""

    id: int
    pids: list[int]


class Fed(_Item, frozen=True):
    id: int
    serial: int
    #: False if no task of the job reads its standard input any more.
    wanted: bool


class Failed(_Item, frozen=True):
    id: int
    note: str


class Finished(_Item, frozen=True):
    """The last report of a job. `status` is a wait status."""

    id: int
    status: int


Report = Append | Spawned | Fed | Failed | Finished

decode_orders: Final = msgspec.msgpack.Decoder(list[Order]).decode
decode_reports: Final = msgspec.msgpack.Decoder(list[Report]).decode
_encode: Final = msgspec.msgpack.Encoder().encode


class Batcher(Generic[T]):
    """Sends what is added in one turn of the loop as one message."""

    def __init__(self, send: Callable[[bytes], None]) -> None:
        self._send = send
        self._loop = asyncio.get_running_loop()
        self._items: list[T] = []
        self._bytes = 0

    def add(self, item: T, size: int = 0) -> None:
        if not self._items:
            self._loop.call_soon(self.flush)
        self._items.append(item)
        self._bytes += size
        if self._bytes > _FULL_BATCH_BYTES:
            self.flush()

    def flush(self) -> None:
        if self._items:
            items, self._items, self._bytes = self._items, [], 0
            self._send(_encode(items))


def tmpdir_prefix(rundir: str) -> str:
    return f"{rundir}/jobtmp-"


def tmpdir_of(rundir: str, jobid: int) -> str:
    return f"{tmpdir_prefix(rundir)}{jobid}"
