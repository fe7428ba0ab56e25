"""Payloads of the module service."""

import errno
import re
from typing import Final

from msgspec import Struct

from pureflux.formats.errors import shown

ARGUMENTS: Final = "queue-depth=N or queue-depth=unlimited"
_DEPTH: Final = re.compile(r"(?:mode|queue-depth)=unlimited|(?:mode=limited|queue-depth)=([1-9][0-9]{0,8})")


class Load(Struct, frozen=True):
    """module.load"""

    path: str
    args: list[str] = []
    name: str | None = None
    exec: bool = False


class Remove(Struct, frozen=True):
    """module.remove"""

    name: str


class Module(Struct, frozen=True):
    name: str
    path: str
    #: Seconds since it last handled a message.
    idle: int
    #: 1 means running.
    status: int
    services: list[str]
    sendqueue: int
    recvqueue: int


class Modules(Struct, frozen=True):
    """The reply to module.list."""

    mods: list[Module]


def queue_depth(argument: str) -> int | None:
    """Read an argument of the scheduler: how many pending jobs it is handed at a time. None means all."""
    if not (match := _DEPTH.fullmatch(argument)):
        raise OSError(errno.EINVAL, f"the scheduler takes {ARGUMENTS}, not {shown(argument)}")
    return int(match[1]) if match[1] else None
