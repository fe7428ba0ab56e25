"""The queue policies, and the records that the planner keeps of jobs."""

from collections.abc import Hashable
from typing import Final

from msgspec import Struct

from pureflux.protocol.sched import QueuePolicy
from pureflux.sched.forecast import Reservation
from pureflux.sched.request import Request

#: Orders jobs: the priority, negated, and the ID. Lower goes first.
Place = tuple[int, int]


class Rules(Struct, frozen=True):
    #: How many of a queue's blocked jobs get a reservation.
    reservations: int
    #: Whether a job may pass a blocked one of its own queue.
    backfill: bool


RULES: Final = {
    QueuePolicy.FCFS: Rules(1, backfill=False),
    QueuePolicy.EASY: Rules(1, backfill=True),
    QueuePolicy.CONSERVATIVE: Rules(32, backfill=True),
}


class Waiting(Struct, eq=False, gc=False):
    id: int
    place: Place
    request: Request
    #: 0 means no limit.
    duration: float
    queue: str | None
    reservation: Reservation | None = None
    #: Whether an earlier start may have become possible since the reservation was made.
    stale: bool = False
    #: How many jobs had been started when it first got a reservation.
    since: int | None = None

    def likeness(self) -> Hashable:
        """If reservations keep a job from starting, they keep those behind it that have the same likeness."""
        return self.id if self.reservation else (self.request, self.duration)

    def must_respect(self, other: "Waiting", reservation: Reservation) -> bool:
        """A job that has its own reservation also keeps the times promised to jobs behind it."""
        if other.place < self.place:
            return True
        return other is not self and self.reservation is not None and reservation.foreseen


class Running(Struct, gc=False):
    #: Infinite if it has no limit but the instance's.
    end: float
    #: How many jobs had been started before it.
    serial: int
    #: Its place in the line, if it was backfilled.
    passed_at: Place | None = None
