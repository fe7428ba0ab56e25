"""Every broker's part in running jobs: it passes orders to its agents and children, and merges reports."""

import asyncio
import errno
import functools
import os
import signal
from collections.abc import Callable

from pureflux.broker.endpoint import Endpoint, method
from pureflux.broker.log import Level
from pureflux.broker.router import Router
from pureflux.formats.errors import FormatError
from pureflux.launch import wire
from pureflux.launch.agents import AgentProcess
from pureflux.launch.channel import Channel
from pureflux.launch.config import NodeConfig
from pureflux.launch.pool import AgentPool
from pureflux.launch.span import Span
from pureflux.protocol.message import Message


class _LocalShell:
    __slots__ = ("agent", "descriptors", "pids")

    def __init__(self, agent: AgentProcess, descriptors: int) -> None:
        self.agent = agent
        self.descriptors = descriptors
        self.pids: list[int] = []


class Relay:
    """`report` gets what is for rank 0. `sync` calls back once all that was reported is on disk."""

    def __init__(
        self,
        router: Router,
        config: NodeConfig,
        report: Callable[[wire.Report], None],
        sync: Callable[[Callable[[], None]], None],
    ) -> None:
        self.endpoint = Endpoint(router, wire.RELAY_SERVICE)
        self.endpoint.serve(self)
        self.endpoint.on_disconnect.append(self._disconnected)
        self.pool = AgentPool(self.endpoint, config, self._agent_lost)
        self._rank = router.rank
        self._topology = router.topology
        self._report = report
        self._sync = sync
        self._shells: dict[int, _LocalShell] = {}
        #: The jobs that have ranks on other brokers.
        self._spans: dict[int, Span] = {}
        self._children: dict[int, Channel] = {}
        self._clearing: set[asyncio.Task[None]] = set()
        #: Why jobs fail, once this broker is stopping.
        self._farewell: str | None = None
        self._traffic = {"messages": 0, "reports": 0}

    async def stop(self, note: str) -> None:
        """Return once this broker's agents and tasks are gone. Their jobs have failed with that note."""
        self._farewell = note
        await self.pool.stop()
        await asyncio.gather(*self._clearing)

    def start(self, job: wire.Launch) -> None:
        ranks, own = job.resources.ranks, 1 << self._rank
        # Nodes that no broker stands for are pretend, and one shell plays them all.
        if ranks == own or ranks >> self._topology.size:
            self._start_shell(job, None)
            return
        below = {child: self._topology.subtree(child) for child in self._topology.children(self._rank)}
        members = {
            member: mask & ranks for member, mask in (below | {self._rank: own}).items() if mask & ranks
        }
        self._spans[job.id] = Span(job.id, ranks, members, self._merged, self._send)
        for member in members:
            if member == self._rank:
                self._start_shell(job, wire.Part(self._rank, (ranks & (own - 1)).bit_count()))
            else:
                (self._children.get(member) or self._open_channel(member)).start(job)

    def obey(self, order: wire.JobOrder) -> None:
        if span := self._spans.get(order.id):
            span.obey(order)
        else:
            self._send(self._rank, order)

    @method(wire.AGENT_ORDERS_TOPIC, manual=True)
    def agent_connected(self, request: Message, payload: wire.AgentName) -> None:
        self.pool.named(payload.name).connected(request)

    @method(wire.AGENT_REPORTS_TOPIC)
    def agent_reported(self, request: Message) -> None:
        if self.pool.linked(request.sender) is None or not isinstance(request.payload, bytes):
            raise OSError(errno.EPERM, "only a node agent may report")
        for report in wire.decode_reports(request.payload):
            if (shell := self._shells.get(report.id)) is None:
                continue
            if type(report) is wire.Append and report.id not in self._spans:
                self._report(report)  # most are these
            elif type(report) is wire.Spawned:
                shell.pids = report.pids
            else:
                self._shell_said(report)

    @method(wire.SYNC_TOPIC, manual=True)
    def synced(self, request: Message) -> None:
        self._sync(lambda: self.endpoint.respond(request))

    @method(f"{wire.RELAY_SERVICE}.stats-get")
    def stats(self, request: Message) -> dict[str, int]:
        """How much the children have sent."""
        return dict(self._traffic)

    def _send(self, member: int, order: wire.JobOrder) -> None:
        if member != self._rank:
            self._children[member].send(order)
        elif shell := self._shells.get(order.id):
            shell.agent.channel.send(order)

    def _merged(self, report: wire.Report) -> None:
        if type(report) is wire.Finished:
            del self._spans[report.id]
        self._report(report)

    def _open_channel(self, child: int) -> Channel:
        """The stream of the child's reports ends with an error if it cannot be reached, now or later."""
        calls = self.endpoint.calls
        on_response = functools.partial(self._child_reported, child)
        calls.request(wire.CHILD_REPORTS_TOPIC, None, on_response, streaming=True, nodeid=child)

        def send(batch: bytes) -> None:
            if self._children.get(child) is channel:
                calls.notify(wire.CHILD_ORDERS_TOPIC, batch, nodeid=child)

        channel = self._children[child] = Channel(send)
        return channel

    def _child_reported(self, child: int, response: Message) -> None:
        if response.number or not isinstance(response.payload, bytes):
            for affected in list(self._spans.values()):
                affected.lose(child)
            del self._children[child]
            return
        reports = wire.decode_reports(response.payload)
        self._traffic["messages"] += 1
        self._traffic["reports"] += len(reports)
        for report in reports:
            if span := self._spans.get(report.id):
                span.hear(child, report)

    def _start_shell(self, job: wire.Launch, part: wire.Part | None) -> None:
        try:
            if self._farewell:
                raise OSError(errno.ESHUTDOWN, self._farewell)
            agent, descriptors = self.pool.assign(job.id, job.template.jobspec, job.resources, part)
        except (FormatError, OSError) as error:
            self._fail(job.id, str(error.strerror if isinstance(error, OSError) else error), 1)
        else:
            self._shells[job.id] = _LocalShell(agent, descriptors)
            agent.channel.start(job, part)

    def _shell_said(self, report: wire.Report) -> None:
        if type(report) is wire.Finished and (shell := self._shells.pop(report.id, None)):
            self.pool.release(shell.agent, report.id, shell.descriptors)
        if span := self._spans.get(report.id):
            span.hear(self._rank, report)
        else:
            self._report(report)

    def _fail(self, jobid: int, note: str, code: int = 0) -> None:
        """Speak for a shell that cannot."""
        self._shell_said(wire.Failed(jobid, note, code))
        self._shell_said(wire.Finished(jobid, code << 8 or int(signal.SIGKILL)))

    def _disconnected(self, sender: str) -> None:
        if agent := self.pool.linked(sender):
            agent.kill()

    def _agent_lost(self, agent: AgentProcess, status: int) -> None:
        if (note := self._farewell) is None:
            code = os.waitstatus_to_exitcode(status)
            cause = signal.strsignal(-code) if code < 0 else f"exit code {code}"
            note = f"the node agent {'died' if agent.link else 'could not start'} ({cause})"
            note += f" on rank {self._rank}" if self._topology.size > 1 else ""
            self.endpoint.log(Level.ERR if agent.jobs or not agent.link else Level.WARNING, note)
        if agent.jobs:
            task = self.endpoint.spawn(self._fail_jobs(sorted(agent.jobs), note))
            self._clearing.add(task)
            task.add_done_callback(self._clearing.discard)

    async def _fail_jobs(self, jobids: list[int], note: str) -> None:
        try:
            await self.pool.clear_up({jobid: self._shells[jobid].pids for jobid in jobids})
        finally:
            for jobid in jobids:
                self._fail(jobid, note)
