"""A broker's hold on one agent process."""

import asyncio
import errno
import json
import os
import signal
import sys
from collections.abc import Callable
from typing import Final

import msgspec

import pureflux
from pureflux.broker.endpoint import Endpoint
from pureflux.launch import wire
from pureflux.launch.channel import Channel
from pureflux.platform import processes, spawning
from pureflux.platform.reaper import Reaper
from pureflux.protocol.message import Message

#: What an agent needs for itself, and for the spawns in progress.
RESERVED_DESCRIPTORS: Final = 80

_BOOTSTRAP: Final = "import sys; sys.path[:] = sys.argv[1:-1]; from pureflux.launch.agent import main; main()"


class AgentProcess:
    """Orders wait until the agent has connected. `on_exit` gets the agent and its wait status."""

    def __init__(
        self,
        endpoint: Endpoint,
        reaper: Reaper,
        settings: wire.AgentSettings,
        on_exit: "Callable[[AgentProcess, int], None]",
    ) -> None:
        self.name = settings.name
        #: How many more descriptors its jobs may take.
        self.room = settings.descriptors - RESERVED_DESCRIPTORS
        self.jobs: set[int] = set()
        self.exited: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        #: The request that its orders answer.
        self.link: Message | None = None
        self.channel = Channel(self._send)
        self._endpoint = endpoint
        self._unsent: list[bytes] = []
        self._pid = _spawn(settings)

        def ended(status: int) -> None:
            self.exited.set_result(None)
            on_exit(self, status)

        reaper.watch(self._pid, ended)

    def connected(self, link: Message) -> None:
        if self.link:
            raise OSError(errno.EEXIST, "that agent is connected already")
        self.link = link
        for batch in self._unsent:
            self._send(batch)
        self._unsent.clear()

    def kill(self) -> None:
        """Kill it, and all that it has started."""
        if not self.exited.done():
            processes.send_signal(self._pid, signal.SIGSTOP)
            for pid in (*processes.descendants(self._pid), self._pid):
                processes.send_signal(pid, signal.SIGKILL)

    def _send(self, batch: bytes) -> None:
        if self.link:
            self._endpoint.respond(self.link, batch)
        else:
            self._unsent.append(batch)


def _spawn(settings: wire.AgentSettings) -> int:
    """The agent finds its modules where we found ours, whatever the environment and its directory hold."""
    home = os.path.dirname(os.path.dirname(os.path.abspath(pureflux.__file__)))
    path = map(os.path.abspath, sys.path if sys.flags.safe_path else sys.path[1:])
    flags = ["-I", "-X", "utf8", *(["-B"] if sys.dont_write_bytecode else [])]
    # Unlike msgspec, json can carry a path that is not UTF-8.
    argv = [sys.executable, *flags, "-c", _BOOTSTRAP, *path, home, json.dumps(msgspec.to_builtins(settings))]
    return spawning.start_session(argv)
