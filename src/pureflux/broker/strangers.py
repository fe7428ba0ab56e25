"""Logs the peers that the overlay refuses, by name, and not so often that they could flood the log."""

import asyncio
import contextlib
import socket
from typing import Final

from pureflux.broker.log import Level, Log
from pureflux.platform import network

_QUIET_SECONDS: Final = 10.0
_MOST_IN_QUIET_TIME: Final = 16
_LOOKUP_SECONDS: Final = 2.0
_SECONDS_BETWEEN_SEARCHES: Final = 0.5
_MOST_SUSPECTS: Final = 8


class Strangers:
    def __init__(self, log: Log, endpoint: str | None) -> None:
        self._log = log
        port = (endpoint or "").rpartition(":")[2]
        self._port = int(port) if endpoint and endpoint.startswith("tcp:") else None
        self._loop = asyncio.get_running_loop()
        self._recent: set[tuple[tuple[str, ...], str]] = set()
        self._search: asyncio.TimerHandle | None = None
        self._lookups: set[asyncio.Task[None]] = set()

    def refused(self, address: str | None, why: str) -> None:
        """ZeroMQ gives no address for a peer that fails before it has shown who it is."""
        if self._port is None:
            self._note((), why)
        elif address:
            self._note((address,), why)
        elif not self._search:
            self._search = self._loop.call_later(_SECONDS_BETWEEN_SEARCHES, self._ask_kernel, self._port, why)

    def close(self) -> None:
        for pending in (self._search, *self._lookups):
            if pending:
                pending.cancel()

    def _ask_kernel(self, port: int, why: str) -> None:
        self._search = None
        self._note(tuple(network.hung_up_on(port)[:_MOST_SUSPECTS]), why)

    def _note(self, suspects: tuple[str, ...], why: str) -> None:
        if (suspects, why) not in self._recent and len(self._recent) < _MOST_IN_QUIET_TIME:
            self._recent.add((suspects, why))
            self._loop.call_later(_QUIET_SECONDS, self._recent.discard, (suspects, why))
            self._lookups.add(lookup := self._loop.create_task(self._write(suspects, why)))
            lookup.add_done_callback(self._lookups.discard)

    async def _write(self, suspects: tuple[str, ...], why: str) -> None:
        names = " or ".join(await asyncio.gather(*map(self._name, suspects)))
        self._log.write(Level.ERR, "overlay", f"refused a peer{names and ' on '}{names}: {why}")

    async def _name(self, address: str) -> str:
        address = address.removeprefix("::ffff:")
        with contextlib.suppress(OSError):
            async with asyncio.timeout(_LOOKUP_SECONDS):
                host, _ = await self._loop.getnameinfo((address, 0), socket.NI_NAMEREQD)
                return f"{host} ({address})"
        return address
