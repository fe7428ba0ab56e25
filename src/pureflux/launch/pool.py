"""The agents of a node: starting them as they are needed, and clearing up after one that dies."""

import asyncio
import contextlib
import errno
import math
import os
import resource
import sysconfig
import uuid
from collections.abc import Callable, Mapping
from typing import Final

from pureflux.broker.endpoint import Endpoint
from pureflux.formats import layout
from pureflux.formats.jobspec import Jobspec
from pureflux.formats.resource_set import ResourceSet
from pureflux.launch import scratch, wire
from pureflux.launch.agents import RESERVED_DESCRIPTORS, AgentProcess
from pureflux.launch.config import NodeConfig
from pureflux.launch.leftovers import KILL_PATIENCE_SECONDS, kill_all
from pureflux.platform import processes, spawning
from pureflux.platform.reaper import Reaper
from pureflux.platform.tracking import Tracker

#: An agent can pass on by vfork only a limit of open files that is no lower than its own need.
_USUAL_DESCRIPTORS: Final = 1024
_MOST_DESCRIPTORS: Final = 1 << 20
_IDLE_SECONDS: Final = 60.0


class AgentPool:
    """An agent is started only for a job, but for the first, so one that cannot start causes no loop."""

    def __init__(
        self, endpoint: Endpoint, config: NodeConfig, on_lost: Callable[[AgentProcess, int], None]
    ) -> None:
        self._endpoint = endpoint
        self._config = config
        self._on_lost = on_lost
        self._loop = asyncio.get_running_loop()
        self._reaper = Reaper(self._loop)
        self._agents: list[AgentProcess] = []
        self._retirements: dict[AgentProcess, asyncio.TimerHandle] = {}
        self._limits = spawning.soft_limits()
        self._most_descriptors = min(spawning.hard_limit(resource.RLIMIT_NOFILE), _MOST_DESCRIPTORS)
        processes.become_subreaper()
        self._cwd = "/"
        with contextlib.suppress(FileNotFoundError):
            self._cwd = os.getcwd()

    def start(self) -> None:
        """Have an agent ready for the first job."""
        self._add_agent(_USUAL_DESCRIPTORS)

    async def stop(self) -> None:
        agents = list(self._agents)
        for agent in agents:
            agent.kill()
        if agents:
            await asyncio.wait([agent.exited for agent in agents], timeout=KILL_PATIENCE_SECONDS)

    def named(self, name: str) -> AgentProcess:
        for agent in self._agents:
            if agent.name == name:
                return agent
        raise OSError(errno.ENOENT, "no such agent was started")

    def linked(self, sender: str) -> AgentProcess | None:
        for agent in self._agents:
            if agent.link and agent.link.sender == sender:
                return agent
        return None

    def assign(
        self, jobid: int, jobspec: Jobspec, resources: ResourceSet, part: wire.Part | None
    ) -> tuple[AgentProcess, int]:
        """An agent with room for a job, and the number of descriptors that the job takes there."""
        ntasks = layout.task_count(jobspec, resources) or 1
        need = _descriptors(
            _share(ntasks, jobspec, resources, part) if part else ntasks, jobspec.shell_options
        )
        if part:  # its share is only a bound
            need = min(need, self._most_descriptors - RESERVED_DESCRIPTORS)
        for agent in self._agents:
            if agent.room >= need:
                break
        else:
            if need + RESERVED_DESCRIPTORS > self._most_descriptors:
                raise OSError(
                    errno.EMFILE,
                    f"{ntasks} tasks need {need + RESERVED_DESCRIPTORS} open files, but the hard limit is "
                    f"{self._most_descriptors}; raise `ulimit -Hn` before `flux start`, or run smaller jobs",
                )
            usual = max(self._limits[resource.RLIMIT_NOFILE], _USUAL_DESCRIPTORS)
            wanted = usual if self._agents else _USUAL_DESCRIPTORS
            agent = self._add_agent(wanted if need + RESERVED_DESCRIPTORS <= wanted else max(usual, 2 * need))
        agent.room -= need
        agent.jobs.add(jobid)
        return agent, need

    def release(self, agent: AgentProcess, jobid: int, descriptors: int) -> None:
        agent.room += descriptors
        agent.jobs.remove(jobid)
        if not agent.jobs and agent in self._agents[1:]:
            if timer := self._retirements.get(agent):
                timer.cancel()
            self._retirements[agent] = self._loop.call_later(_IDLE_SECONDS, self._retire, agent)

    async def clear_up(self, pids: Mapping[int, list[int]]) -> None:
        """Kill what is left of a dead agent's jobs, given the tasks of each, and remove their folders."""
        rundir = self._config.rundir
        tracker = Tracker(wire.TMPDIR_VARIABLE, wire.tmpdir_prefix(rundir), only_jobs=False)
        with contextlib.closing(tracker):
            family = tracker.enrol(*(wire.tmpdir_of(rundir, jobid) for jobid in pids))
            for tasks in pids.values():
                for pid in tasks:
                    tracker.add_session(family, pid)
            await kill_all(lambda: tracker.members(family))
        for jobid in pids:
            await asyncio.to_thread(scratch.remove, wire.tmpdir_of(rundir, jobid))

    def _add_agent(self, descriptors: int) -> AgentProcess:
        settings = wire.AgentSettings(
            name=uuid.uuid4().hex,
            broker_pid=os.getpid(),
            node=self._config,
            descriptors=min(descriptors, self._most_descriptors),
            cwd=self._cwd,
            limits=tuple(self._limits.items()),
            scripts=sysconfig.get_path("scripts"),
        )
        try:
            agent = AgentProcess(self._endpoint, self._reaper, settings, self._exited)
        except OSError as error:
            raise OSError(error.errno, f"cannot start a node agent: {error.strerror}") from None
        self._agents.append(agent)
        return agent

    def _retire(self, agent: AgentProcess) -> None:
        if not agent.jobs and agent in self._agents[1:]:
            self._agents.remove(agent)
            agent.kill()

    def _exited(self, agent: AgentProcess, status: int) -> None:
        if timer := self._retirements.pop(agent, None):
            timer.cancel()
        if agent in self._agents:
            self._agents.remove(agent)
            self._on_lost(agent, status)


def _share(ntasks: int, jobspec: Jobspec, resources: ResourceSet, part: wire.Part) -> int:
    """At most how many of a job's tasks one node has, without the cost of placing them all."""
    order = jobspec.shell_options.get("taskmap")
    if len(jobspec.tasks) > 1 or (isinstance(order, dict) and order.get("scheme") in ("manual", "hostfile")):
        return ntasks
    cores = sum(group.cores.bit_count() for group in resources.groups if group.ranks >> part.rank & 1)
    return math.ceil(ntasks * max(1 / resources.nnodes, cores / max(resources.ncores, 1))) + cores


def _descriptors(ntasks: int, options: Mapping[str, object]) -> int:
    """Three pipes and a socket for each task, and the output files, which tags may make one for each task."""
    output = options.get("output")
    if not isinstance(output, dict):
        return 4 * ntasks + 1
    paths = [str(stream.get("path", "")) for stream in output.values() if isinstance(stream, dict)]
    return 4 * ntasks + 1 + sum(ntasks if "{{task" in path or "{{node" in path else 1 for path in paths)
