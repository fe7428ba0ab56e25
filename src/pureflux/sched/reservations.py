"""The plan: when running jobs end, and what is reserved for blocked ones. No I/O and no clock."""

import math
from collections.abc import Generator, Hashable, Iterable

import msgspec

from pureflux.sched.allocator import Allocator
from pureflux.sched.forecast import Forecast, Reservation, during, earliest
from pureflux.sched.match import Match
from pureflux.sched.policy import Running, Waiting
from pureflux.sched.request import Request
from pureflux.sched.usage import Allocation, Usage


class Plan:
    def __init__(self, allocator: Allocator) -> None:
        self.running: dict[int, Running] = {}
        self.reserved: dict[Waiting, Reservation] = {}
        #: How many jobs have been started.
        self.started = 0
        #: The likenesses of jobs that were found to fit only on what is reserved.
        self.held: set[Hashable] = set()
        #: The requests that do not fit on the nodes that are up, even if those are idle.
        self.stranded: set[Request] = set()
        self._allocator = allocator
        self._idle = Usage(allocator.graph)

    def end_of(self, start: float, duration: float) -> float:
        return self.limit(start + duration if duration else 0.0)

    def limit(self, expiration: float) -> float:
        """No job starts once the instance has expired, so an end at that time is as good as none."""
        return expiration if 0 < expiration < (self._allocator.expiration or math.inf) else math.inf

    def assign(self, job: Waiting, reservation: Reservation) -> None:
        self.reserved[job] = job.reservation = reservation
        if job.since is None:
            job.since = self.started
        self.held.clear()

    def drop(self, jobs: Iterable[Waiting]) -> None:
        if dropped := [job for job in jobs if job.reservation]:
            for job in dropped:
                del self.reserved[job]
                job.reservation = None
            self.doubt()

    def doubt(self) -> None:
        """Any reservation may now be bettered."""
        self.held.clear()
        for job in self.reserved:
            job.stale = True

    def catch_up(self, now: float) -> None:
        """Take note of reservations whose time has come."""
        first = min((each.start for each in self.reserved.values() if each.foreseen), default=math.inf)
        if first < now:
            self.drop(self.reserved)  # what follows a late job is late too
        elif first == now:
            self.held.clear()

    def binding(self, job: Waiting) -> list[Reservation]:
        return [each for other, each in self.reserved.items() if job.must_respect(other, each)]

    def in_the_way(self, start: float, end: float, allocation: Allocation) -> list[Waiting]:
        """The jobs whose reservations collide with this use of resources."""
        return [job for job, each in self.reserved.items() if each.collides(start, end, allocation)]

    def displace(self, job: Waiting, start: float, end: float, allocation: Allocation) -> None:
        """Drop the reservations in the way of a job that need not respect them."""
        for other in self.in_the_way(start, end, allocation):
            reservation = self.reserved[other]
            if other is job or job.must_respect(other, reservation):
                continue
            if reservation.foreseen:
                self.drop([other])
            else:
                other.stale = True  # without it, that job would in turn displace those behind it

    def reserve(self, job: Waiting, now: float) -> Generator[None, None, None]:
        """Give a job a reservation, or an earlier one. Yields after each match; jobs may end meanwhile."""
        job.stale = False
        old = job.reservation
        if not old and not self._allocator.find(job.request, self._idle):
            self.stranded.add(job.request)
            return
        new = yield from self._foresee(job, now, old.start if old and old.foreseen else math.inf)
        if not new and not (old and old.foreseen):
            new = yield from self._claim(job, now)
        if new:
            self.displace(job, new.start, new.end, new.allocation)
            self.assign(job, new)

    def make_way(self, job: Waiting, now: float, end: float, allocation: Allocation) -> bool:
        """Try to move a job's reservation off resources that another would use, with no delay to it."""
        old = self.reserved[job]
        if old.waits_for is None:
            usage = during(self._by_time(now).at(old.start), old.start, old.end, self.binding(job))
        else:
            usage = self._by_age().at(old.waits_for)
        passer = msgspec.structs.replace(old, start=now, end=end, allocation=allocation)
        if match := self._allocator.find(job.request, during(usage, old.start, old.end, [passer])):
            moved = msgspec.structs.replace(old, match=match, allocation=match.allocation())
            self.assign(job, moved)
        return match is not None

    def _foresee(self, job: Waiting, now: float, before: float) -> Generator[None, None, Reservation | None]:
        forecast, others = self._by_time(now), self.binding(job)
        times = sorted(
            time for time in {*forecast.points, *(each.end for each in others)} if now < time < before
        )

        def fit(time: float) -> Match | None:
            usage = during(forecast.at(time), time, self.end_of(time, job.duration), others)
            return self._allocator.find(job.request, usage)

        if not (found := (yield from earliest(times, fit, [each.start for each in others]))):
            return None
        start, match = found
        return Reservation(start, self.end_of(start, job.duration), match, match.allocation())

    def _claim(self, job: Waiting, now: float) -> Generator[None, None, Reservation | None]:
        """Reserve what is free and what the oldest jobs hold, from the soonest that it could all be free."""

        def first_fit(forecast: Forecast, first: float) -> Generator[None, None, tuple[float, Match] | None]:
            points = sorted({first, *forecast.points})
            return earliest(points, lambda point: self._allocator.find(job.request, forecast.at(point)))

        if not (found := (yield from first_fit(self._by_age(), -1))):
            return None
        soonest = yield from first_fit(self._by_time(now, unknown=now), now)
        serial, match = found
        return Reservation(soonest[0] if soonest else now, math.inf, match, match.allocation(), serial)

    def _by_time(self, now: float, unknown: float = math.inf) -> Forecast:
        """`unknown` is taken for the end of a job that has no limit, or that is past it."""
        allocations = self._allocator.allocations
        endings = (
            (job.end if now < job.end < math.inf else unknown, allocations[jobid])
            for jobid, job in self.running.items()
        )
        return Forecast(self._allocator.usage, endings)

    def _by_age(self) -> Forecast:
        allocations = self._allocator.allocations
        endings = ((job.serial, allocations[jobid]) for jobid, job in self.running.items())
        return Forecast(self._allocator.usage, endings)
