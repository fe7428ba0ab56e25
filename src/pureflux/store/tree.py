"""The KVS as a copy-on-write tree. It does no I/O, and hashes a subtree only when asked, and then once."""

import errno
import functools
import hashlib
import os
from typing import Final

import msgspec

from pureflux.protocol.kvs import Dir, DirRef, Symlink, TreeObject, Val, ValRef

MAX_KEY_DEPTH: Final = 128
MAX_KEY_CHARACTERS: Final = 65536
_LONGEST_INLINE_VALUE: Final = 72

Path = tuple[str, ...]


def key_error(errnum: int) -> OSError:
    return OSError(errnum, os.strerror(errnum))


def split_key(key: str) -> Path:
    """Empty components do not count, so "." is the root."""
    if not key or "\0" in key:
        raise OSError(errno.EINVAL, "a key must not be empty or contain NUL")
    path = tuple(filter(None, key.split(".")))
    if len(key) > MAX_KEY_CHARACTERS or len(path) > MAX_KEY_DEPTH:
        limits = f"{MAX_KEY_CHARACTERS} characters and {MAX_KEY_DEPTH} components"
        raise OSError(errno.ENAMETOOLONG, f"a key may have at most {limits}")
    return path


def blobref(blob: bytes) -> str:
    return f"sha1-{hashlib.sha1(blob, usedforsecurity=False).hexdigest()}"


class Value:
    def __init__(self, data: bytes) -> None:
        self.data = data

    @functools.cached_property
    def reference(self) -> TreeObject:
        return Val(self.data) if len(self.data) <= _LONGEST_INLINE_VALUE else ValRef([blobref(self.data)])


class Link:
    def __init__(self, reference: Symlink) -> None:
        self.reference = reference


class Directory:
    """It never changes once the transaction that made it has ended."""

    def __init__(self, entries: "dict[str, Node] | None" = None) -> None:
        self.entries = entries or {}

    def listing(self) -> Dir:
        return Dir({name: node.reference for name, node in self.entries.items()})

    @functools.cached_property
    def reference(self) -> DirRef:
        return DirRef([blobref(msgspec.json.encode(self.listing(), order="sorted"))])

    def find(self, path: Path) -> "Node | None":
        """The node at `path`, following no link."""
        node: Node | None = self
        for name in path:
            node = node.entries.get(name) if isinstance(node, Directory) else None
        return node


Node = Value | Link | Directory


class Transaction:
    """Changes to a tree, made on copies: the old root stays as it was."""

    def __init__(self, root: Directory) -> None:
        self.root = Directory(dict(root.entries))
        #: In order: a path, the node that was there, and the node that is there now.
        self.changes: list[tuple[Path, Node | None, Node | None]] = []
        self._copies = {self.root}

    def set(self, path: Path, node: Node) -> None:
        """Put a value, a link or an empty directory at `path`. A value in the way becomes a directory."""
        if len(path) > MAX_KEY_DEPTH:
            raise key_error(errno.ENAMETOOLONG)
        parent = self._writable(path[:-1])
        self.changes.append((path, parent.entries.get(path[-1]), node))
        parent.entries[path[-1]] = node

    def append(self, path: Path, data: bytes) -> None:
        old = self.root.find(path)
        if isinstance(old, Directory | Link):
            raise key_error(errno.EISDIR if isinstance(old, Directory) else errno.EOPNOTSUPP)
        self.set(path, Value(old.data + data if old else data))

    def remove(self, path: Path) -> None:
        if self.root.find(path):
            self.changes.append((path, self._writable(path[:-1]).entries.pop(path[-1]), None))

    def _writable(self, path: Path) -> Directory:
        directory = self.root
        for depth, name in enumerate(path, 1):
            old = directory.entries.get(name)
            if isinstance(old, Directory) and old in self._copies:
                directory = old
                continue
            copy = Directory(dict(old.entries) if isinstance(old, Directory) else None)
            if not isinstance(old, Directory):
                self.changes.append((path[:depth], old, copy))
            self._copies.add(copy)
            directory.entries[name] = copy
            directory = copy
        return directory
