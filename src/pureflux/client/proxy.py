"""A local socket whose clients share one connection to a distant broker."""

import asyncio
import uuid
from collections.abc import Callable
from typing import Final

from pureflux.protocol.asynchronous import MessageStream
from pureflux.protocol.connection import connect
from pureflux.protocol.message import NORESPONSE, REQUEST, RESPONSE, Message

#: The broker keeps these for a connection, so a client that asks for one gets a connection of its own.
_PER_CONNECTION: Final = ("event.subscribe", "event.unsubscribe", "service.add", "service.remove")


class _Stream(MessageStream):
    def __init__(self, on_message: Callable[[Message], None], on_end: Callable[[], None]) -> None:
        super().__init__()
        self._on_message = on_message
        self._on_end = on_end

    def message_received(self, message: Message) -> None:
        self._on_message(message)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._on_end()


async def _open(uri: str, on_message: Callable[[Message], None], on_end: Callable[[], None]) -> _Stream:
    socket = await asyncio.to_thread(connect, uri)
    stream = _Stream(on_message, on_end)
    await asyncio.get_running_loop().create_unix_connection(lambda: stream, sock=socket)
    return stream


class Proxy:
    def __init__(self, uri: str) -> None:
        self.uri = uri
        self.lost = asyncio.Event()
        self.clients: dict[str, _Client] = {}
        self.shared: _Stream

    async def connect(self) -> None:
        self.shared = await _open(self.uri, self._route, self._end)

    async def listen(self, path: str) -> None:
        """Whoever can reach `path` is admitted, so its folder must be private."""
        await asyncio.get_running_loop().create_unix_server(lambda: _Client(self), path)

    def _route(self, response: Message) -> None:
        if response.kind == RESPONSE and response.route and (client := self.clients.get(response.route[-1])):
            response.route = response.route[:-1]
            client.send(response)

    def _end(self) -> None:
        self.lost.set()
        for client in list(self.clients.values()):
            client.transport.close()


class _Client(MessageStream):
    def __init__(self, proxy: Proxy) -> None:
        super().__init__()
        self._proxy = proxy
        self._address = str(uuid.uuid4())
        #: The services, with their ranks, that must be told when this client leaves.
        self._used: set[tuple[str, int]] = set()
        self._for_own: asyncio.Queue[Message] = asyncio.Queue()
        self._own: asyncio.Task[None] | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        if self._proxy.lost.is_set():
            self.transport.close()
            return
        self._proxy.clients[self._address] = self
        self.transport.write(b"\0")

    def message_received(self, message: Message) -> None:
        if message.kind == RESPONSE or (message.kind == REQUEST and message.topic in _PER_CONNECTION):
            self._own = self._own or asyncio.create_task(self._use_own_connection())
            self._for_own.put_nowait(message)
            return
        if message.kind == REQUEST:
            self._used.add((message.topic.partition(".")[0], message.number))
            message.route += (self._address,)
        self._proxy.shared.send(message)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._proxy.clients.pop(self._address, None)
        if self._own:
            self._own.cancel()
        for service, nodeid in self._used:
            farewell = Message(
                REQUEST, f"{service}.disconnect", None, NORESPONSE, nodeid, route=(self._address,)
            )
            self._proxy.shared.send(farewell)

    async def _use_own_connection(self) -> None:
        try:
            own = await _open(self._proxy.uri, self.send, self.transport.close)
        except OSError:
            self.transport.close()
            return
        try:
            while True:
                own.send(await self._for_own.get())
        finally:
            own.transport.close()
