"""Payloads of the KVS. Values and directories travel as the tree objects of RFC 11."""

from typing import Any, Final

from msgspec import UNSET, Struct

PRIMARY_NAMESPACE: Final = "primary"

READDIR: Final = 1
READLINK: Final = 2
TREEOBJ: Final = 16
APPEND: Final = 32


class Val(Struct, frozen=True, tag_field="type", tag="val"):
    data: bytes
    ver: int = 1


class ValRef(Struct, frozen=True, tag_field="type", tag="valref"):
    data: list[str]
    ver: int = 1


class DirRef(Struct, frozen=True, tag_field="type", tag="dirref"):
    data: list[str]
    ver: int = 1


class Dir(Struct, frozen=True, tag_field="type", tag="dir"):
    data: "dict[str, TreeObject]"
    ver: int = 1


class Target(Struct, frozen=True, omit_defaults=True):
    target: str
    namespace: str | None = None


class Symlink(Struct, frozen=True, tag_field="type", tag="symlink"):
    data: Target
    ver: int = 1


TreeObject = Val | ValRef | DirRef | Dir | Symlink


class Lookup(Struct, frozen=True):
    """kvs.lookup. The key "." is the root."""

    key: str
    namespace: str = PRIMARY_NAMESPACE
    flags: int = 0
    rootdir: Any = UNSET


class Found(Struct, frozen=True):
    val: TreeObject


class Operation(Struct, frozen=True):
    """Sets or appends to a key, or removes it if `dirent` is None."""

    key: str
    flags: int
    dirent: TreeObject | None


class Commit(Struct, frozen=True):
    """kvs.commit: all of the operations, or none."""

    ops: list[Operation]
    namespace: str = PRIMARY_NAMESPACE
    flags: int = 0


class Namespace(Struct, frozen=True):
    """kvs.getroot"""

    namespace: str = PRIMARY_NAMESPACE


class Root(Struct, frozen=True):
    """The reply to kvs.commit and kvs.getroot."""

    rootref: str
    rootseq: int
    owner: int = 0
    flags: int = 0
    namespace: str = PRIMARY_NAMESPACE
