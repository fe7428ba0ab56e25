"""Routes messages between the peers of one broker: its services and its clients."""

import asyncio
import errno
import os
import uuid
from collections import deque
from typing import Final, Protocol

from msgspec.structs import replace

from pureflux.broker.log import Log
from pureflux.protocol.message import (
    EVENT,
    NODEID_ANY,
    NORESPONSE,
    PRIVATE,
    REQUEST,
    RESPONSE,
    ROLE_LOCAL,
    ROLE_OWNER,
    UPSTREAM,
    Message,
)

OWNER_ROLES: Final = ROLE_OWNER | ROLE_LOCAL

#: How many messages, caused by those already queued, are delivered before the loop polls its sockets again.
_FOLLOW_UPS_PER_TURN: Final = 256


class Peer(Protocol):
    #: Clear while the peer is behind in taking its messages.
    writable: asyncio.Event

    def deliver(self, message: Message) -> None: ...


class Router:
    """Messages are delivered in the order sent, from a queue, so never while their sender is running."""

    def __init__(self, log: Log, rank: int = 0) -> None:
        self.log = log
        self.rank = rank
        self.owner = os.getuid()
        self._loop = asyncio.get_running_loop()
        self._queue: deque[Message] = deque()
        self._scheduled = False
        self._peers: dict[str, Peer] = {}
        self._services: dict[str, str] = {}
        self._subscriptions: dict[str, list[str]] = {}
        self._services_used: dict[str, set[str]] = {}
        self._event_sequence = 0

    def attach(self, peer: Peer) -> str:
        """Return the peer's route ID, which it adds to the route of each request that it sends."""
        address = str(uuid.uuid4())
        self._peers[address] = peer
        self._services_used[address] = set()
        return address

    def detach(self, address: str) -> None:
        """Forget a peer, and tell each service that it used (RFC 6)."""
        del self._peers[address]
        self._subscriptions.pop(address, None)
        self._services = {name: owner for name, owner in self._services.items() if owner != address}
        for service in sorted(self._services_used.pop(address)):
            topic = f"{service}.disconnect"
            self.send(Message(REQUEST, topic, None, NORESPONSE, NODEID_ANY, 0, (address,), *self.credentials))

    @property
    def credentials(self) -> tuple[int, int]:
        return self.owner, OWNER_ROLES

    def peer(self, address: str) -> Peer | None:
        return self._peers.get(address)

    def add_service(self, name: str, address: str) -> None:
        if not name or "." in name:
            raise OSError(errno.EINVAL, f"a service name must be one word with no period, not {name!r}")
        if name in self._services:
            raise OSError(errno.EEXIST, f"service {name} is already registered")
        if address in self._peers:
            self._services[name] = address

    def remove_service(self, name: str, address: str) -> None:
        if self._services.get(name) != address:
            raise OSError(errno.ENOENT, f"service {name} was not registered by this connection")
        del self._services[name]

    def subscribe(self, prefix: str, address: str) -> None:
        if address in self._peers:
            self._subscriptions.setdefault(address, []).append(prefix)

    def unsubscribe(self, prefix: str, address: str) -> None:
        if prefix not in self._subscriptions.get(address, ()):
            raise OSError(errno.ENOENT, f"not subscribed to {prefix!r}")
        self._subscriptions[address].remove(prefix)

    def publish(self, event: Message) -> int:
        """Send an event to its subscribers, and return its sequence number."""
        self._event_sequence = self._event_sequence % 0xFFFFFFFF + 1
        self.send(
            replace(event, number=self._event_sequence, matchtag=0, route=(), flags=event.flags & PRIVATE)
        )
        return self._event_sequence

    def send(self, message: Message) -> None:
        if message.kind == REQUEST:
            # Noted now, because the sender may be gone before the request is delivered.
            service = message.topic.partition(".")[0]
            if service in self._services and (used := self._services_used.get(message.route[-1])) is not None:
                used.add(service)
        self._queue.append(message)
        if not self._scheduled:
            self._scheduled = True
            self._loop.call_soon(self._drain)

    def refuse(self, request: Message, errnum: int, text: str | None = None) -> None:
        """Answer a request with an error, unless it wants no response."""
        if not request.flags & NORESPONSE:
            response = request.error_response(errnum, text)
            response.userid, response.rolemask = self.credentials
            self.send(response)

    def _drain(self) -> None:
        queue = self._queue
        for _ in range(len(queue) + _FOLLOW_UPS_PER_TURN):
            if not queue:
                self._scheduled = False
                return
            message = queue.popleft()
            try:
                if message.kind == REQUEST:
                    self._route_request(message)
                elif message.kind == RESPONSE:
                    self._route_response(message)
                elif message.kind == EVENT:
                    self._route_event(message)
            except Exception as error:
                self.log.exception("broker", f"delivering {message.topic}", error)
        self._loop.call_soon(self._drain)

    def _route_request(self, request: Message) -> None:
        upstream = request.flags & UPSTREAM
        address = self._services.get(request.topic.partition(".")[0])
        if not upstream and request.number not in (NODEID_ANY, self.rank):
            self.refuse(request, errno.EHOSTUNREACH, f"no route to rank {request.number}")
        elif upstream or address is None:
            self.refuse(request, errno.ENOSYS, f"No service matching {request.topic} is registered")
        else:
            self._peers[address].deliver(request)

    def _route_response(self, response: Message) -> None:
        if response.route and (peer := self._peers.get(response.route[-1])):
            response.route = response.route[:-1]
            peer.deliver(response)

    def _route_event(self, event: Message) -> None:
        for address, prefixes in list(self._subscriptions.items()):
            if event.topic.startswith(tuple(prefixes)) and (peer := self._peers.get(address)):
                peer.deliver(event)
