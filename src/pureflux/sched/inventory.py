"""The resource service, which lends the instance's resources to one scheduler at a time (RFC 28)."""

import errno

from pureflux.broker.endpoint import Endpoint, method
from pureflux.broker.router import Router
from pureflux.formats import idset
from pureflux.formats.resource_set import ResourceSet
from pureflux.protocol.broker import Cancellation
from pureflux.protocol.message import Message
from pureflux.protocol.resources import Acquisition, RankStatus, Usage


class Inventory:
    def __init__(self, router: Router, resources: ResourceSet) -> None:
        self._resources = resources
        self._acquisition: Message | None = None
        self._endpoint = Endpoint(router, "resource")
        self._endpoint.on_disconnect.append(self._disconnected)
        self._endpoint.serve(self)

    def close(self) -> None:
        self._end_acquisition(errno.ENOSYS, "resource is shutting down")
        self._endpoint.close()

    @method("resource.acquire", manual=True)
    def acquire(self, request: Message) -> None:
        if not request.streaming:
            raise OSError(errno.EPROTO, "resource.acquire must be called as a streaming RPC")
        if self._acquisition:
            raise OSError(errno.EBUSY, "another scheduler has acquired the resources")
        self._acquisition = request
        self._endpoint.respond(request, Acquisition(self._resources, up=idset.encode(self._resources.ranks)))

    @method("resource.acquire-cancel", manual=True)
    def cancel_acquisition(self, request: Message, payload: Cancellation) -> None:
        held = self._acquisition
        if held and (held.sender, held.matchtag) == (request.sender, payload.matchtag):
            self._end_acquisition(errno.ECANCELED)

    @method("resource.sched-status")
    async def usage(self, request: Message) -> Usage:
        return await self._endpoint.calls.call("sched.resource-status", None, Usage)

    @method("resource.status")
    def rank_status(self, request: Message) -> RankStatus:
        return RankStatus(self._resources, online=idset.encode(self._resources.ranks))

    def _end_acquisition(self, errnum: int, text: str | None = None) -> None:
        if self._acquisition:
            self._endpoint.fail(self._acquisition, errnum, text)
            self._acquisition = None

    def _disconnected(self, sender: str) -> None:
        if self._acquisition and self._acquisition.sender == sender:
            self._acquisition = None
