"""Reading and writing one namespace of the KVS."""

import errno
import os
from collections.abc import Iterator
from typing import Final, TypeVar

from pureflux.protocol.connection import Connection
from pureflux.protocol.kvs import (
    APPEND,
    PRIMARY_NAMESPACE,
    READDIR,
    READLINK,
    TREEOBJ,
    Commit,
    Dir,
    DirRef,
    Found,
    Lookup,
    Operation,
    Root,
    Symlink,
    Target,
    TreeObject,
    Val,
)

T = TypeVar("T")

#: Flags of a commit. A pureflux broker always does as they ask.
NO_MERGE: Final = 1
SYNC: Final = 4

_FILE_SYSTEM_ERRORS: Final = (errno.ENOENT, errno.EISDIR, errno.ENOTDIR, errno.ELOOP)


def normalize(key: str) -> str:
    """Drop the periods that separate nothing. The root is "."."""
    return ".".join(filter(None, key.split("."))) or key[:1]


def join(directory: str, name: str) -> str:
    return name if directory == "." else f"{directory}.{name}"


def is_directory(entry: TreeObject) -> bool:
    return isinstance(entry, Dir | DirRef)


def put(key: str, value: bytes, *, append: bool = False) -> Operation:
    return Operation(key, APPEND if append else 0, Val(value))


def mkdir(key: str) -> Operation:
    return Operation(key, 0, Dir({}))


def link(key: str, target: Target) -> Operation:
    return Operation(key, 0, Symlink(target))


def unlink(key: str) -> Operation:
    return Operation(key, 0, None)


class Kvs:
    """A failed lookup raises OSError with the key as its `filename`."""

    def __init__(self, connection: Connection, namespace: str | None = None) -> None:
        self._connection = connection
        self.namespace = namespace or os.environ.get("FLUX_KVS_NAMESPACE") or PRIMARY_NAMESPACE

    def get(self, key: str) -> bytes:
        return self._expect(Val, key, 0).data

    def listdir(self, key: str) -> dict[str, TreeObject]:
        """A directory's entries, in the order of their names."""
        return dict(sorted(self._expect(Dir, key, READDIR).data.items()))

    def readlink(self, key: str) -> Target:
        return self._expect(Symlink, key, READLINK).data

    def entry(self, key: str) -> TreeObject:
        """What the key's directory holds for it: a link itself, and not its target."""
        return self._lookup(key, TREEOBJ)

    def walk(self, key: str) -> Iterator[tuple[str, TreeObject]]:
        """Each key below a directory, depth first. Links are not followed."""
        pending = self._children(key)
        while pending:
            child, entry = pending.pop()
            yield child, entry
            if is_directory(entry):
                pending += self._children(child)

    def commit(self, operations: list[Operation], flags: int = 0) -> Root:
        """Apply all of the operations, or none."""
        for operation in operations:
            if not operation.key.strip("."):
                raise OSError(errno.EINVAL, f"cannot change {operation.key!r}: name a key below the root")
        try:
            return self._connection.call("kvs.commit", Commit(operations, self.namespace, flags), Root)
        except OSError as error:
            if len(operations) == 1:
                error.filename = operations[0].key
            raise

    def _children(self, key: str) -> list[tuple[str, TreeObject]]:
        return [(join(key, name), entry) for name, entry in reversed(self.listdir(key).items())]

    def _expect(self, kind: type[T], key: str, flags: int) -> T:
        found = self._lookup(key, flags)
        if not isinstance(found, kind):
            raise OSError(errno.EPROTO, f"the KVS sent a {type(found).__name__} for a {kind.__name__}", key)
        return found

    def _lookup(self, key: str, flags: int) -> TreeObject:
        if not key:
            raise OSError(errno.EINVAL, "a key cannot be empty; the root is '.'")
        try:
            return self._connection.call("kvs.lookup", Lookup(key, self.namespace, flags), Found).val
        except OSError as error:
            if error.errno in _FILE_SYSTEM_ERRORS:
                text = os.strerror(error.errno)
            elif error.errno == errno.EINVAL and flags == READLINK:
                text = "Not a link"
            else:
                text = str(error.strerror)
            raise OSError(error.errno, text, key) from None
