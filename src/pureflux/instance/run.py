"""The life of an instance: start the services, run the initial program, and leave nothing behind."""

import asyncio
import contextlib
import errno
import gc
import resource
import signal
from typing import Final

import uvloop
from msgspec import Struct

from pureflux.broker.log import Level, Log
from pureflux.instance import directories, hardware, program, services
from pureflux.instance.config import Config
from pureflux.platform import processes
from pureflux.platform.environment import inherited_environment
from pureflux.platform.reaper import Reaper
from pureflux.platform.signals import receive_signals

_FORWARDED_SIGNALS: Final = {
    *(signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM),
    *(signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM),
}
_YOUNG_OBJECTS_PER_COLLECTION: Final = 20_000


class Plan(Struct, frozen=True):
    command: list[str]
    config: Config
    #: A shape, or the path of an R or JGF file.
    cluster: str | None
    attributes: dict[str, str]


def run(plan: Plan) -> int:
    """Return the initial program's exit status."""
    environment = inherited_environment()
    argv = program.command_line(plan.command, environment)
    found = hardware.choose(plan.cluster, plan.config.fake_resources, environment)
    # From here on there is something to clean up, so a signal must not end the process.
    signal.pthread_sigmask(signal.SIG_BLOCK, _FORWARDED_SIGNALS)
    processes.become_subreaper()
    gc.freeze()
    gc.set_threshold(_YOUNG_OBJECTS_PER_COLLECTION)
    settings = dict(plan.attributes)
    with directories.prepared(settings.pop("statedir", None)) as folders:
        environment = program.environment_for(environment, folders.uri, folders.rundir)

        async def serve() -> int:
            log, reaper = Log(), Reaper(asyncio.get_running_loop())
            async with services.running(log, folders, found, plan.config, settings):
                return await _run_program(argv, environment, reaper, log)

        try:
            return uvloop.run(serve())
        finally:
            processes.kill_descendants()


async def _run_program(argv: list[str], environment: dict[str, str], reaper: Reaper, log: Log) -> int:
    if early := signal.sigpending() & _FORWARDED_SIGNALS:
        return 128 + min(early)
    try:
        initial = program.Program(argv, environment, reaper)
    except OSError as error:
        log.write(Level.ERR, "broker", f"cannot run {argv[0]}: {error.strerror}")
        return 127 if error.errno == errno.ENOENT else 126
    loop = asyncio.get_running_loop()

    def forward(signum: int, from_terminal: bool) -> None:
        # The terminal signals the whole process group, but for a hang-up, which goes to the session's leader.
        if not from_terminal or signum == signal.SIGHUP:
            with contextlib.suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(initial.signal, signum)

    receive_signals(_FORWARDED_SIGNALS, forward)
    # Each client takes a descriptor. The program has its own limit by now.
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    return await initial.status
