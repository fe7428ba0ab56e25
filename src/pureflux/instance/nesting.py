"""A broker's part in having instances inside its jobs, and in being one."""

import contextlib
import os
import signal
from collections.abc import Mapping
from typing import Final

from msgspec.structs import replace

from pureflux.broker.endpoint import Endpoint, method
from pureflux.broker.router import Router
from pureflux.instance.bootstrap import launchers
from pureflux.instance.plan import Plan
from pureflux.platform.discovery import Machine
from pureflux.protocol.jobs import KillAll
from pureflux.protocol.message import USERID_UNKNOWN, Message
from pureflux.protocol.nesting import Node

#: The signals that rank 0 passes on to running jobs, as well as to the initial program.
_FOR_JOBS: Final = (signal.SIGUSR1, signal.SIGUSR2)


class NestingService:
    def __init__(self, router: Router, node: Node) -> None:
        self._node = node
        self._endpoint = Endpoint(router, "nesting")
        self._endpoint.serve(self)

    def close(self) -> None:
        self._endpoint.close()

    def signal_jobs(self, signum: int) -> None:
        if signum in _FOR_JOBS:
            self._endpoint.calls.notify("job-manager.killall", KillAll(False, USERID_UNKNOWN, signum))

    @method("nesting.node")
    def node(self, request: Message) -> Node:
        return self._node


def node_of(plan: Plan, machine: Machine | None) -> Node:
    if plan.inherited:
        return plan.inherited.node
    return Node(False, machine.core_cpus, machine.gpus) if machine else Node(True, None, None)


def enclosed(plan: Plan, environment: dict[str, str]) -> Plan:
    """The plan of a broker that may be a job's task. Forked test brokers make an instance on its own."""
    environment.pop("FLUX_ENCLOSING_ID", None)
    if plan.test_hosts or not launchers.in_flux_job(environment):
        return plan
    from pureflux.instance import enclosing

    if (found := enclosing.find(environment)) is None:
        return plan
    environment["FLUX_ENCLOSING_ID"] = found.attributes["jobid"]
    if found.pretend and "PMI_FD" in environment:
        if environment.get("PMI_SIZE") != "1":
            _leave_it_to_the_first(plan, environment, found.task)
        del environment["PMI_FD"]
    config = plan.config
    chosen = config.tbon.interface_hint or any(name.startswith("FLUX_IPADDR_") for name in environment)
    if found.interface_hint and not chosen:
        config = replace(config, tbon=replace(config.tbon, interface_hint=found.interface_hint))
    return replace(plan, enclosing=found, loaded=replace(plan.loaded, config=config))


def _leave_it_to_the_first(plan: Plan, environment: Mapping[str, str], task: int) -> None:
    """One broker plays all of a pretend cluster, so this returns only in the job's first task.

    The others must not exit before it, or the job would end after its exit-timeout. Each becomes a shell,
    which takes little memory, and waits for the end of a pipe that the first holds open.
    """
    from pureflux.instance.bootstrap import pmi

    path = os.path.join(environment["FLUX_JOB_TMPDIR"], ".first-broker")
    with contextlib.suppress(FileExistsError):
        os.mkfifo(path, 0o600)
    pipe = os.open(path, os.O_RDONLY | os.O_NONBLOCK if task else os.O_RDWR)
    client = pmi.client_for(plan.config, environment)
    client.barrier()
    client.finalize()
    if task:
        os.set_blocking(pipe, True)
        os.dup2(pipe, 0)
        os.execv("/bin/sh", ["sh", "-c", "trap '' HUP INT QUIT TERM USR1 USR2 ALRM; read line; exit 0"])
