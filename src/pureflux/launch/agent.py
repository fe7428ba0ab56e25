"""The node agent: a resident process that holds the shells of many jobs, so that a job starts no Python."""

import asyncio
import contextlib
import gc
import json
import os
import signal
import sys
import time
from typing import Final

import msgspec
import uvloop

from pureflux.formats.jobspec import Jobspec
from pureflux.formats.sweep import Template
from pureflux.launch import scratch, wire
from pureflux.launch.host import Host
from pureflux.launch.plan import Planner
from pureflux.launch.shell import Shell
from pureflux.platform import processes, spawning
from pureflux.protocol.asynchronous import AsyncConnection
from pureflux.protocol.connection import LOCAL_SCHEME, connect
from pureflux.protocol.message import Message

#: After this many bytes of reports the agent asks to be told when they are on disk.
_SYNC_BYTES: Final = 1 << 20
#: With this many not yet on disk, it stops reading the tasks' output.
_UNSYNCED_BYTES: Final = 8 << 20
#: A short job makes all these within a moment, and then wakes the broker only once.
_UNHURRIED_REPORTS: Final = frozenset({wire.Append, wire.Started, wire.Spawned, wire.Exited})
_BROKER_EXIT_SECONDS: Final = 2.0
_YOUNG_OBJECTS_PER_COLLECTION: Final = 5000


class Agent:
    def __init__(self, settings: wire.AgentSettings, connection: AsyncConnection) -> None:
        self.shells: dict[int, Shell] = {}
        self._connection = connection
        self.host = Host(settings, self._report)
        self._reports = wire.Batcher[wire.Report](
            lambda batch: connection.calls.notify(wire.AGENT_REPORTS_TOPIC, batch)
        )
        self._planners: dict[int, Planner] = {}
        self._leaving = False
        self._bytes_since_sync = 0
        self._unsynced_bytes = 0
        connection.calls.request(
            wire.AGENT_ORDERS_TOPIC, wire.AgentName(settings.name), self._obey, streaming=True
        )

    def wind_down(self) -> None:
        """End the jobs in good order, and then leave."""
        self._leaving = True
        for shell in list(self.shells.values()):
            shell.fail("the node agent was sent SIGTERM", 0)
        self._leave_if_idle()

    def _leave_if_idle(self) -> None:
        if self._leaving and not self.shells:
            self._reports.flush()
            self._connection.close()

    def _obey(self, response: Message) -> None:
        if response.number or not isinstance(response.payload, bytes):
            self._connection.transport.abort()
            return
        for order in wire.decode_orders(response.payload):
            match order:
                case wire.Start():
                    self.shells[order.id] = Shell(self.host, order, self._planners[order.template])
                case wire.Define():
                    template = Template(Jobspec.decode(order.jobspec), order.paths)
                    self._planners[order.template] = Planner(template, self.host.settings)
                case wire.Forget():
                    del self._planners[order.template]
                case _ if shell := self.shells.get(order.id):
                    shell.obey(order)

    def _report(self, report: wire.Report, size: int) -> None:
        if type(report) in _UNHURRIED_REPORTS:
            self._reports.add_unhurried(report, size)
        else:
            self._reports.add(report, size)
        if type(report) is wire.Finished:
            del self.shells[report.id]
            self.host.loop.call_soon(self.host.conduits.restock)  # after the report has gone
            self._leave_if_idle()
        self._bytes_since_sync += size
        if self._bytes_since_sync >= _SYNC_BYTES:
            self._sync()

    def _sync(self) -> None:
        size, self._bytes_since_sync = self._bytes_since_sync, 0
        self._reports.flush()
        self._connection.calls.request(wire.SYNC_TOPIC, None, lambda _: self._count_unsynced(-size))
        self._count_unsynced(size)

    def _count_unsynced(self, change: int) -> None:
        self._unsynced_bytes += change
        self.host.valve.set(self._unsynced_bytes < _UNSYNCED_BYTES)


async def _serve(settings: wire.AgentSettings) -> None:
    """Work until the broker is gone, and leave nothing behind."""
    loop = asyncio.get_running_loop()
    tmpdirs: list[str] = []
    with contextlib.suppress(OSError):
        _, connection = await loop.create_unix_connection(AsyncConnection, sock=connect(settings.node.uri))
        agent = Agent(settings, connection)
        loop.add_signal_handler(signal.SIGTERM, agent.wind_down)
        await connection.closed.wait()
        tmpdirs = [shell.tmpdir for shell in agent.shells.values()]
        agent.host.spawner.close()
    processes.kill_descendants()
    for tmpdir in tmpdirs:
        scratch.remove(tmpdir)
    if settings.node.temporary_rundir and _broker_is_gone(settings):
        _remove_rundir(settings)
    os._exit(0)  # worker threads may hang


def _broker_is_gone(settings: wire.AgentSettings) -> bool:
    """A broker that lives, and has only dropped us, still needs its run directory."""
    deadline = time.monotonic() + _BROKER_EXIT_SECONDS
    while os.getppid() == settings.broker_pid:  # a dying process closes its sockets before it is gone
        if time.monotonic() > deadline:
            return False
        time.sleep(0.002)
    return True


def _remove_rundir(settings: wire.AgentSettings) -> None:
    scratch.remove(settings.node.rundir)
    # A socket whose path would have been too long has a folder of its own.
    socket = settings.node.uri.removeprefix(LOCAL_SCHEME)
    with contextlib.suppress(OSError):
        os.unlink(socket)
        os.rmdir(os.path.dirname(socket))


def main() -> None:
    settings = msgspec.convert(json.loads(sys.argv[-1]), wire.AgentSettings)
    spawning.reset_signals()
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    # Slurm sends a step's warning signal to all its processes. Tasks do not inherit a handler.
    for warning in (signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(warning, lambda signum, frame: None)
    processes.become_subreaper()
    os.chdir("/")
    gc.freeze()
    gc.set_threshold(_YOUNG_OBJECTS_PER_COLLECTION)
    uvloop.run(_serve(settings))
