"""Matching with channelled pools: a node's draw must also fit through every unit on its path."""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence

from pureflux.graph.channels import Unit
from pureflux.graph.description import MAX_DEPTH
from pureflux.sched.cluster_search import ClusterSearch
from pureflux.sched.match import Match
from pureflux.sched.search import Load, Partial
from pureflux.sched.spread import Bin, Share, pack
from pureflux.sched.usage import Hold, Usage
from pureflux.sched.wants import Task


class Meter:
    """What some loads of one job would put on the units."""

    def __init__(self, usage: Usage, loads: Iterable[tuple[Load, int]] = ()) -> None:
        self.charged: Counter[Unit] = Counter()
        self._graph = usage.graph
        self._channels = channels = usage.graph.channels
        self._drawn = dict(usage.outside.drawn)
        for load, nodes in loads:
            draws = {kind: sum(t.total * t.want.needs.get(kind, 0) for t in load) for kind in channels.types}
            for path, alike in channels.paths(nodes) if any(draws.values()) else ():
                for unit in path:
                    if draws[unit.type]:
                        self.charged[unit] += draws[unit.type] * alike.bit_count()

    @classmethod
    def of(cls, match: Match, usage: Usage) -> "Meter":
        return cls(usage, ((grant.fit.load, grant.nodes) for grant in match.grants if grant.fit))

    def free(self, unit: Unit) -> int:
        """What other jobs leave of a unit."""
        return max(unit.size - self._drawn.get(unit.vertex, 0), 0)

    def overloaded(self) -> list[Unit]:
        return [unit for unit, amount in self.charged.items() if amount > self.free(unit)]

    def added_to(self, outside: Hold | None) -> Hold | None:
        if not self.charged:
            return outside
        hold = outside or Hold()
        drawn = sorted([*hold.drawn, *((unit.vertex, amount) for unit, amount in self.charged.items())])
        return Hold(hold.taken, hold.shared, tuple(drawn))

    def throttle(self, bins: Iterable[Bin], draws: dict[str, int]) -> Iterator[Bin]:
        """Cut bins down to what the units let through, if each is filled before the next is read."""
        for bin in bins:
            if not bin.on_nodes:
                yield bin
                continue
            for path, nodes in self._channels.paths(bin.places):
                units = [unit for unit in path if unit.type in draws]
                rooms = ((self.free(unit) - self.charged[unit]) // draws[unit.type] for unit in units)
                if (instances := min([bin.capacity * nodes.bit_count(), *rooms])) > 0:
                    for unit in units:
                        self.charged[unit] += instances * draws[unit.type]
                    for _, places, each in pack(instances, [Bin(bin.key, nodes, bin.capacity)]) or ():
                        yield Bin(bin.key, places, each, True)

    def bottleneck(self, kind: str, nodes: int) -> list[Unit]:
        """Units with the least free in all, one of which is above each node. Empty if a node has none."""
        supplied = sum(ranks for tree, ranks in self._graph.insides.items() if kind in tree.pools)
        paths = self._channels.paths(nodes & supplied)
        return self._cut([[unit for unit in path if unit.type == kind][:MAX_DEPTH] for path, _ in paths])

    def _cut(self, paths: Collection[Sequence[Unit]]) -> list[Unit]:
        if not all(paths):
            return []
        below: defaultdict[Unit, list[Sequence[Unit]]] = defaultdict(list)
        for path in paths:
            below[path[0]].append(path[1:])
        cut: list[Unit] = []
        for unit, rests in below.items():
            lower = self._cut(rests)
            cut += lower if lower and sum(map(self.free, lower)) < self.free(unit) else [unit]
        return list(dict.fromkeys(cut))


class ChannelSearch(ClusterSearch):
    def is_hopeless(self, content: dict[str, int]) -> bool:
        """Whether the units cannot carry the totals, however they are divided."""
        meter = Meter(self.usage)
        cuts = {kind: meter.bottleneck(kind, self._open) for kind in self.request.channelled}
        return any(
            cut and kind not in self.tree.pools and sum(map(meter.free, cut)) < content[kind]
            for kind, cut in cuts.items()
        )

    def _spreads(self, task: Task, partial: Partial) -> Iterator[list[Share]]:
        needs = task.want.inner.needs if task.want.inner else {}
        draws = {kind: needs[kind] for kind in self.request.channelled if kind in needs}
        if draws and (shares := self._throttled(task, partial, draws)):
            yield shares
        # Through a tree of units, filling each node in turn places as many instances as any way does.
        elif any(
            not self._throttled(task, partial, {kind: amount})
            for kind, amount in draws.items()
            if kind in self.graph.channels.nested
        ):
            return
        yield from super()._spreads(task, partial)

    def _throttled(self, task: Task, partial: Partial, draws: dict[str, int]) -> list[Share] | None:
        return pack(task.total, self._meter(partial).throttle(self._bins(task, partial), draws))

    def _choose(self, task: Task, shares: list[Share], partial: Partial) -> Partial | None:
        chosen = super()._choose(task, shares, partial)
        return None if chosen is None or self._meter(chosen).overloaded() else chosen

    def _meter(self, partial: Partial) -> Meter:
        meter = Meter(self.usage, partial.loads.items())
        self.budget.spend(len(meter.charged) / 8)
        return meter

    def _alike_outside(self, rank: int, nodes: int) -> int:
        return self.graph.channels.path(super()._alike_outside(rank, nodes))[1]

    def _likeness(self, vertex: int, partial: Partial, untouched: bool) -> Hashable:
        return vertex if self.graph.nodes_below(vertex) else super()._likeness(vertex, partial, untouched)
