"""The caller's side of RPCs (RFC 6) on an event loop, over any transport."""

import asyncio
import errno
import itertools
from collections.abc import AsyncIterator, Callable
from typing import TypeVar

from pureflux.protocol.message import NODEID_ANY, NORESPONSE, REQUEST, STREAMING, Message

T = TypeVar("T")


class Calls:
    """Sends requests through `send`, and pairs them with the responses given to `deliver`."""

    def __init__(self, send: Callable[[Message], None]) -> None:
        self._send = send
        self._matchtags = itertools.count(1)
        self._waiting: dict[int, Callable[[Message], None]] = {}

    def notify(self, topic: str, payload: object = None, *, nodeid: int = NODEID_ANY) -> None:
        """Send a request that gets no response."""
        self._send(Message(REQUEST, topic, payload, NORESPONSE, nodeid))

    def request(
        self,
        topic: str,
        payload: object,
        on_response: Callable[[Message], None],
        *,
        streaming: bool = False,
        nodeid: int = NODEID_ANY,
    ) -> int:
        """Send a request, and return its matchtag. Each response, errors too, goes to `on_response`."""
        matchtag = next(self._matchtags)
        self._send(Message(REQUEST, topic, payload, STREAMING if streaming else 0, nodeid, matchtag))
        self._waiting[matchtag] = on_response
        return matchtag

    def begin(self, topic: str, payload: object, *, nodeid: int = NODEID_ANY) -> asyncio.Future[Message]:
        """Send a request now, and return its response to come."""
        arrived: asyncio.Future[Message] = asyncio.get_running_loop().create_future()

        def settle(response: Message) -> None:
            if not arrived.done():
                arrived.set_result(response)

        self.request(topic, payload, settle, nodeid=nodeid)
        return arrived

    async def call(self, topic: str, payload: object, reply: type[T], *, nodeid: int = NODEID_ANY) -> T:
        return (await self.begin(topic, payload, nodeid=nodeid)).result(reply)

    async def stream(
        self, topic: str, payload: object, reply: type[T], *, nodeid: int = NODEID_ANY
    ) -> AsyncIterator[T]:
        """Yield the responses of a streaming RPC, until it ends."""
        responses: asyncio.Queue[Message] = asyncio.Queue()
        matchtag = self.request(topic, payload, responses.put_nowait, streaming=True, nodeid=nodeid)
        try:
            while (response := await responses.get()).number != errno.ENODATA:
                yield response.result(reply)
        finally:
            self._waiting.pop(matchtag, None)

    def deliver(self, response: Message) -> None:
        take = self._waiting.pop if response.final else self._waiting.get
        if on_response := take(response.matchtag, None):
            on_response(response)

    def fail_all(self, error: OSError) -> None:
        for matchtag in list(self._waiting):
            request = Message(REQUEST, "", matchtag=matchtag)
            self.deliver(request.error_response(error.errno or errno.EIO, error.strerror))
