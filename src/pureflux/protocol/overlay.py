"""Payloads that describe the tree of brokers."""

from typing import Literal

from msgspec import Struct

Status = Literal["full", "partial", "degraded", "lost", "offline"]


class Health(Struct, frozen=True, omit_defaults=True):
    """The reply to overlay.health: one broker's status, for how many seconds it has held, and its children's.

    A subtree is full if all of it is online, degraded if some of it was lost, and otherwise partial.
    """

    rank: int
    status: Status
    duration: float
    children: "list[Health] | None" = None
    #: Why a child was lost or refused.
    error: str | None = None


class Rank(Struct, frozen=True):
    """overlay.topology and overlay.disconnect-subtree"""

    rank: int


class Subtree(Struct, frozen=True):
    rank: int
    size: int
    children: "list[Subtree]"


class GroupName(Struct, frozen=True):
    """groups.get. The one group is broker.online. As a streaming RPC, it answers at each change."""

    name: str


class Members(Struct, frozen=True):
    members: str


class Drained(Struct, frozen=True):
    """broker.drained, which is answered once a client of that broker has caught up with its reading."""

    client: str
