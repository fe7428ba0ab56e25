"""Message streams on an event loop."""

import asyncio
from collections.abc import Callable
from typing import Final, Self, cast

from pureflux.protocol.calls import Calls
from pureflux.protocol.connection import connect, connection_lost
from pureflux.protocol.framing import Framer, FramingError
from pureflux.protocol.message import MATCHTAG_NONE, RESPONSE, Message

_CONGESTED_BYTES: Final = 1 << 20


class MessageStream(asyncio.Protocol):
    """Either end of a local socket. A subclass says what becomes of the messages."""

    transport: asyncio.Transport

    def __init__(self) -> None:
        self._framer = Framer()
        #: Clear while the other end is behind in its reading. A steady producer waits on it.
        self.writable = asyncio.Event()
        self.writable.set()

    def send(self, message: Message) -> None:
        if not self.transport.is_closing():
            self.transport.write(self._framer.encode(message))

    def message_received(self, message: Message) -> None:
        raise NotImplementedError

    def garbage_received(self, error: FramingError) -> None:
        self.transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self.transport.set_write_buffer_limits(_CONGESTED_BYTES)

    def data_received(self, data: bytes) -> None:
        try:
            for message in self._framer.feed(data):
                self.message_received(message)
        except FramingError as error:
            self.garbage_received(error)

    def pause_writing(self) -> None:
        self.writable.clear()

    def resume_writing(self) -> None:
        self.writable.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self.writable.set()


class AsyncConnection(MessageStream):
    """A client's connection. RPCs go through `calls`; every other message goes to `on_message`."""

    def __init__(self, on_message: Callable[[Message], None] | None = None) -> None:
        super().__init__()
        self.calls = Calls(self.send)
        self.closed = asyncio.Event()
        self._on_message = on_message

    @classmethod
    async def open(cls, uri: str | None = None, on_message: Callable[[Message], None] | None = None) -> Self:
        loop = asyncio.get_running_loop()
        stream = await asyncio.to_thread(connect, uri)
        _, connection = await loop.create_unix_connection(lambda: cls(on_message), sock=stream)
        return connection

    def close(self) -> None:
        """Close, once what was sent has left."""
        self.transport.close()

    def message_received(self, message: Message) -> None:
        if message.kind == RESPONSE and message.matchtag != MATCHTAG_NONE:
            self.calls.deliver(message)
        elif self._on_message:
            self._on_message(message)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self.closed.set()
        self.calls.fail_all(connection_lost())
