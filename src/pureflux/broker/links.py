"""A neighbour in the tree, as the router sees it."""

import asyncio
import errno
from collections.abc import Callable

from pureflux.broker.router import Router, link_address
from pureflux.broker.unanswered import Unanswered
from pureflux.protocol import framing
from pureflux.protocol.message import EVENT, REQUEST, RESPONSE, ROLE_LOCAL, Message


class Link:
    """`transmit` sends a message's parts to the neighbour."""

    def __init__(self, router: Router, rank: int, transmit: Callable[[list[bytes]], None]) -> None:
        self.writable = asyncio.Event()
        self.writable.set()
        self._router = router
        self._rank = rank
        self._transmit = transmit
        self._unanswered = Unanswered()
        self._address = router.attach(self, link_address(rank))

    def close(self, why: str) -> None:
        """Fail the RPCs that went this way, and tell services that the callers beyond have gone."""
        self._router.detach(self._address)
        for request in self._unanswered:
            self._router.refuse(request, errno.EHOSTUNREACH, why)

    def deliver(self, message: Message) -> None:
        parts = framing.to_parts(message)
        if message.kind == REQUEST:
            self._unanswered.sent(message)
        self._transmit(parts)

    def received(self, message: Message) -> None:
        message.rolemask &= ~ROLE_LOCAL
        if message.kind == REQUEST:
            message.route += (self._address,)
        elif message.kind == RESPONSE:
            self._unanswered.answered(message)
        elif message.kind == EVENT and self._rank != self._router.topology.parent(self._router.rank):
            self._router.publish(message)
            return
        self._router.send(message)
