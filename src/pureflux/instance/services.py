"""Loads the services of a broker in order, and unloads them in the reverse order."""

import contextlib
import os
import time
import uuid
from collections.abc import AsyncIterator, Mapping
from typing import Final

from pureflux import FLUX_CORE_VERSION, __version__
from pureflux.broker.attributes import Attributes
from pureflux.broker.builtins import Builtins
from pureflux.broker.listener import Listener
from pureflux.broker.log import Level, Log
from pureflux.broker.router import Router
from pureflux.formats import duration
from pureflux.instance.config import Config
from pureflux.instance.directories import Directories
from pureflux.instance.hardware import Hardware, hostname
from pureflux.jobs.info import JobInfo
from pureflux.jobs.ingest import Ingest
from pureflux.jobs.listing import JobList
from pureflux.jobs.manager import JobManager
from pureflux.launch.config import NodeConfig
from pureflux.launch.service import ExecService
from pureflux.sched.inventory import Inventory
from pureflux.sched.scheduler import Scheduler
from pureflux.store.journal import Journal
from pureflux.store.kvs import KeyValueStore
from pureflux.store.records import JobRecords
from pureflux.store.service import KvsService

#: How long past SIGKILL a shutdown waits for jobs to end.
_WIND_DOWN_MARGIN_SECONDS: Final = 10.0


@contextlib.asynccontextmanager
async def running(
    log: Log, directories: Directories, hardware: Hardware, config: Config, settings: Mapping[str, str]
) -> AsyncIterator[None]:
    """`settings` are values for the attributes that can be changed."""
    router = Router(log)
    node = _node_config(directories, hardware, config)
    async with contextlib.AsyncExitStack() as stack:
        attributes = _attributes(directories)
        stack.callback(Builtins(router, attributes).close)
        for name, value in settings.items():
            try:
                attributes.change(name, value)
            except OSError as error:
                raise OSError(error.errno, f"{name}: {error.strerror}") from None
        for warning in hardware.machine.warnings if hardware.machine else ():
            log.write(Level.WARNING, "resource", warning)

        listener = Listener(router)
        stack.push_async_callback(listener.close)
        await listener.open(str(directories.socket))

        durable = directories.statedir is not None
        journal = Journal(
            directories.database, durable=durable, report=lambda text: log.write(Level.ERR, "kvs", text)
        )
        stack.push_async_callback(journal.close)
        records = JobRecords(journal)
        kvs = KeyValueStore(records)
        stack.callback(KvsService(router, kvs).close)

        manager = JobManager(router, records)
        stack.callback(manager.close)
        stack.callback(JobInfo(router, records, kvs, manager).close)
        stack.callback(JobList(router, records, manager).close)

        execution = ExecService(router, records, node)
        await execution.start()
        stack.push_async_callback(execution.stop)

        stack.callback(Inventory(router, hardware.resources).close)
        scheduler = Scheduler(router)
        stack.callback(scheduler.close)
        await scheduler.start()
        stack.push_async_callback(manager.wind_down, node.kill_timeout + _WIND_DOWN_MARGIN_SECONDS)

        ingest = Ingest(router, records)
        stack.callback(ingest.close)
        stack.push_async_callback(ingest.stop)
        log.write(Level.INFO, "broker", f"ready, with {hardware.resources.summary()}")
        yield


def _node_config(directories: Directories, hardware: Hardware, config: Config) -> NodeConfig:
    machine = hardware.machine
    return NodeConfig(
        uri=directories.uri,
        rundir=str(directories.rundir),
        core_cpus=machine.core_cpus if machine else None,
        gpus=machine.gpus if machine else None,
        kill_timeout=duration.decode(config.exec.kill_timeout),
        temporary_rundir=directories.statedir is None,
    )


def _attributes(directories: Directories) -> Attributes:
    attributes = Attributes()
    facts = {
        "rank": 0,
        "size": 1,
        "hostname": hostname(),
        "hostlist": hostname(),
        "instance-level": 0,
        "jobid-path": "/",
        "version": FLUX_CORE_VERSION,
        "pureflux.version": __version__,
        "security.owner": os.getuid(),
        "broker.pid": os.getpid(),
        "broker.uuid": uuid.uuid4(),
        "broker.starttime": f"{time.time():.2f}",
        "broker.boot-method": "single",
        "local-uri": directories.uri,
        "rundir": directories.rundir,
        "statedir": directories.database.parent,
    }
    for name, value in facts.items():
        attributes.define(name, str(value))
    return attributes
