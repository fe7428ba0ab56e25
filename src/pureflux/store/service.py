"""The kvs service."""

import errno
from collections.abc import Awaitable

from msgspec import UNSET

from pureflux.broker.endpoint import Endpoint, method
from pureflux.broker.router import Router
from pureflux.protocol.kvs import READDIR, READLINK, TREEOBJ, Commit, Found, Lookup, Namespace, Root
from pureflux.protocol.message import Message
from pureflux.store.kvs import KeyValueStore


class KvsService:
    def __init__(self, router: Router, store: KeyValueStore) -> None:
        self._store = store
        self._owner = router.owner
        self._endpoint = Endpoint(router, "kvs")
        self._endpoint.serve(self)

    def close(self) -> None:
        self._endpoint.close()

    @method("kvs.lookup")
    def lookup(self, request: Message, payload: Lookup) -> Found:
        if payload.rootdir is not UNSET or payload.flags & ~(READDIR | READLINK | TREEOBJ):
            raise OSError(errno.ENOTSUP, "snapshots and watches are not supported")
        return Found(self._store.lookup(payload.namespace, payload.key, payload.flags))

    @method("kvs.commit")
    def commit(self, request: Message, payload: Commit) -> Awaitable[Root]:
        self._store.commit(payload.namespace, payload.ops)
        return self._store.journal.acknowledge(self._root(payload.namespace))

    @method("kvs.getroot")
    def getroot(self, request: Message, payload: Namespace) -> Root:
        return self._root(payload.namespace)

    def _root(self, namespace: str) -> Root:
        return Root(self._store.rootref(namespace), self._store.sequence, self._owner, 0, namespace)
