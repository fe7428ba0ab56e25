"""What will be in use later: running jobs end, and reservations begin. No I/O and no clock."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from itertools import pairwise
from operator import itemgetter

from msgspec import Struct

from pureflux.sched.match import Match
from pureflux.sched.usage import Allocation, Hold, Usage, Use


class Reservation(Struct, frozen=True):
    """Particular resources, kept for a blocked job from `start` until `end`."""

    start: float
    end: float
    match: Match
    allocation: Allocation
    #: If the job waits for jobs with no limit: the serial number of the youngest job that it waits for.
    #: Then `start` is only the soonest that it could start.
    waits_for: float | None = None

    @property
    def foreseen(self) -> bool:
        return self.waits_for is None

    def collides(self, start: float, end: float, allocation: Allocation) -> bool:
        """Two draws on one pool count, though the pool may be large enough for both."""
        ours = self.allocation
        if start >= self.end or end <= self.start:
            return False
        if ours.outside and allocation.outside and _overlap(ours.outside, allocation.outside):
            return True
        return any(
            nodes & others and _overlap(hold, other)
            for nodes, hold in ours.nodes
            for others, other in allocation.nodes
        )


class Forecast:
    """A copy of a usage, in which each job ends at a point of its own: a time, or any other rising number."""

    def __init__(self, usage: Usage, endings: Iterable[tuple[float, Allocation]]) -> None:
        self._usage = usage.copy()
        self._endings = sorted(endings, key=itemgetter(0))
        self._ended = 0
        self.points = [point for point, _ in self._endings]

    def at(self, point: float) -> Usage:
        """The result is valid until the next call."""
        ended = bisect_right(self.points, point)
        for allocation in _merged(self._endings[self._ended : ended]):
            self._usage.remove(allocation)
        for allocation in _merged(self._endings[ended : self._ended]):
            self._usage.add(allocation)
        self._ended = ended
        return self._usage


def during(usage: Usage, start: float, end: float, reservations: Iterable[Reservation]) -> Usage:
    """All that is in use at the start of a period, or reserved for any part of it."""
    overlapping = [each.allocation for each in reservations if each.start < end and start < each.end]
    if overlapping:
        usage = usage.copy()
    for allocation in overlapping:
        usage.add(_each_hold(usage, allocation, _beyond))
    return usage


def is_free(usage: Usage, allocation: Allocation) -> bool:
    return _each_hold(usage, allocation, Use.clip) == _each_hold(usage, allocation, lambda _, hold: hold)


def earliest(
    points: Sequence[float], fit: Callable[[float], Match | None], breaks: Iterable[float] = ()
) -> Generator[None, None, tuple[float, Match] | None]:
    """Find the first of some ascending points at which there is a fit. Yields after each try.

    Room only grows between breaks, so a stretch of n points takes about 2 log n tries.
    """
    edges = sorted({0, len(points), *(bisect_left(points, point) for point in breaks)})
    for low, end in pairwise(edges):
        found, stride = None, 1
        while low < end:
            probe = (low + end) // 2 if found else min(low + stride, end) - 1
            if match := fit(points[probe]):
                found, end = (points[probe], match), probe
            else:
                low, stride = probe + 1, stride * 2
            yield
        if found:
            return found
    return None


def _merged(endings: list[tuple[float, Allocation]]) -> Iterator[Allocation]:
    """The same in fewer allocations, since equal holds on different nodes are handled in one step."""
    nodes_with: dict[Hold, int] = {}
    for _, allocation in endings:
        if allocation.outside:
            yield Allocation((), allocation.outside)
        for nodes, hold in allocation.nodes:
            earlier = nodes_with.get(hold, 0)
            if twice := earlier & nodes:
                yield Allocation(((twice, hold),))
            nodes_with[hold] = earlier | nodes
    for hold, nodes in nodes_with.items():
        yield Allocation(((nodes, hold),))


def _each_hold(usage: Usage, allocation: Allocation, change: Callable[[Use, Hold], Hold]) -> Allocation:
    nodes = [
        (members, change(use, hold))
        for ranks, hold in allocation.nodes
        for use, members in usage.alike(ranks)
    ]
    return Allocation(tuple(nodes), allocation.outside and change(usage.outside, allocation.outside))


def _beyond(use: Use, hold: Hold) -> Hold:
    """What must be added to a use so that it covers a hold."""
    return Hold(hold.taken & ~use.taken, hold.shared, use.clip(hold).drawn if hold.drawn else ())


def _overlap(one: Hold, other: Hold) -> bool:
    first, second = (hold.taken | sum(1 << pool for pool, _ in hold.drawn) for hold in (one, other))
    return bool(first & second or one.taken & other.shared or other.taken & one.shared)
