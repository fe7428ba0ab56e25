"""The local socket: admits the instance's owner, and joins each connection to the router (RFC 3, 12)."""

import asyncio
import errno
from typing import Final

from pureflux.broker.log import Level
from pureflux.broker.router import OWNER_ROLES, Router
from pureflux.broker.unanswered import Unanswered
from pureflux.platform.credentials import peer_userid
from pureflux.protocol.asynchronous import MessageStream
from pureflux.protocol.framing import MAX_MESSAGE_BYTES, FramingError
from pureflux.protocol.message import (
    EVENT,
    REQUEST,
    RESPONSE,
    ROLE_NONE,
    USERID_UNKNOWN,
    Message,
)

#: With this much unread, a client's further requests wait.
_THROTTLE_BYTES: Final = 32 << 20
#: With this much unread, a client is dropped.
_DROP_BYTES: Final = 3 * MAX_MESSAGE_BYTES
_CLOSE_SECONDS: Final = 1.0


class Listener:
    def __init__(self, router: Router) -> None:
        self._router = router
        self._clients: set[_Client] = set()
        self._server: asyncio.Server | None = None

    async def open(self, path: str) -> None:
        loop = asyncio.get_running_loop()
        self._server = await loop.create_unix_server(
            lambda: _Client(self._router, self._clients), path, backlog=4096
        )

    async def close(self) -> None:
        """Give clients a moment to read their last responses, and drop them."""
        if self._server:
            self._server.close()
        clients = list(self._clients)
        for client in clients:
            client.transport.close()
        if clients:
            await asyncio.wait([client.gone for client in clients], timeout=_CLOSE_SECONDS)
        for client in list(self._clients):
            client.transport.abort()


class _Client(MessageStream):
    def __init__(self, router: Router, admitted: "set[_Client]") -> None:
        super().__init__()
        self.gone: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._router = router
        self._admitted = admitted
        self._address = ""
        self._throttled = False
        self._unanswered = Unanswered()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        userid = peer_userid(self.transport.get_extra_info("socket"))
        if userid != self._router.owner:
            self._router.log.write(
                Level.WARNING, "connector-local", f"refused a connection from uid {userid}"
            )
            self.transport.write(bytes([errno.EPERM]))
            self.transport.close()
            return
        self._address = self._router.attach(self)
        self._admitted.add(self)
        self.transport.write(b"\0")

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self.gone.set_result(None)
        if self._address:
            self._admitted.remove(self)
            self._router.detach(self._address)
            for request in self._unanswered:
                self._router.refuse(request, errno.ENOSYS, f"the service of {request.topic} has gone")

    def garbage_received(self, error: FramingError) -> None:
        self._router.log.write(Level.WARNING, "connector-local", f"dropped a client: {error.strerror}")
        super().garbage_received(error)

    def message_received(self, message: Message) -> None:
        if not self._address:
            return
        # The owner may send in another's name, or with fewer roles.
        if message.userid == USERID_UNKNOWN:
            message.userid = self._router.owner
        if message.rolemask == ROLE_NONE:
            message.rolemask = OWNER_ROLES
        if message.kind == REQUEST:
            message.route += (self._address,)
            self._router.send(message)
        elif message.kind == RESPONSE and message.route:
            self._unanswered.answered(message)
            self._router.send(message)
        elif message.kind == EVENT:
            self._router.publish(message)

    def deliver(self, message: Message) -> None:
        if self.transport.is_closing():
            return
        try:
            self.send(message)
        except (OSError, ValueError, TypeError, RecursionError) as error:
            self._report_unsendable(message, error)
            return
        if message.kind == REQUEST:
            self._unanswered.sent(message)
        if not self.writable.is_set():
            self._limit_backlog()

    def resume_writing(self) -> None:
        super().resume_writing()
        if self._throttled:
            self._throttled = False
            self.transport.resume_reading()

    def _report_unsendable(self, message: Message, error: Exception) -> None:
        errnum, text = (error.errno, error.strerror) if isinstance(error, OSError) else (None, str(error))
        if message.kind == RESPONSE:
            self.send(message.error_response(errnum or errno.EPROTO, text))
        elif message.kind == REQUEST:
            self._router.refuse(message, errnum or errno.EPROTO, text)

    def _limit_backlog(self) -> None:
        unread = self.transport.get_write_buffer_size()
        if unread > _DROP_BYTES:
            self._router.log.write(Level.WARNING, "connector-local", "dropped a client that stopped reading")
            self.transport.abort()
        elif unread > _THROTTLE_BYTES and not self._throttled:
            self._throttled = True
            self.transport.pause_reading()
