"""The search outside nodes, where a task can also be put on nodes."""

from collections.abc import Hashable, Iterator
from functools import cached_property
from typing import cast

from msgspec.structs import replace

from pureflux.formats import idset
from pureflux.sched.budget import Budget
from pureflux.sched.nodes import Fitter, loaded
from pureflux.sched.request import Request
from pureflux.sched.search import Load, Partial, Search, Solution
from pureflux.sched.spread import Bin, Share, pack
from pureflux.sched.usage import Usage, Use
from pureflux.sched.wants import Kind, Task


class ClusterSearch(Search):
    def __init__(self, request: Request, usage: Usage, allowed: int, fitter: Fitter, budget: Budget) -> None:
        super().__init__(request, usage.outside, budget)
        self.graph = usage.graph
        self.usage = usage
        self.fitter = fitter
        self._open = allowed & ~usage.whole
        self._idle = allowed & usage.idle
        self._named_nodes = [ids for (kind, _), ids in request.ids.items() if kind == "node"]
        #: Whether finding nothing proves that nothing fits.
        self.exhaustive = True

    def room(self, kind: str, scope: int, partial: Partial) -> int:
        nodes = self.graph.nodes_below(scope) & self._open
        if kind == "node":
            return (nodes & ~partial.named_nodes).bit_count()
        inside = self.usage.room[kind].total(nodes) if kind in self.usage.room else 0
        return inside + super().room(kind, scope, partial)

    def _bins(self, task: Task, partial: Partial) -> Iterator[Bin]:
        yield from super()._bins(task, partial)
        if task.want.inner:
            for bin in self._node_bins(task, partial):
                yield from self._twins(bin)

    def _node_bins(self, task: Task, partial: Partial) -> Iterator[Bin]:
        self.budget.spend(1 + len(partial.loads) / 32)
        nodes = self.graph.nodes_below(task.scope) & self._open & ~partial.owned_nodes
        if partial.owned:
            for fence in self._fences(task.scope, partial):
                nodes &= ~self.graph.nodes_below(fence)
        return self.fitter.bins(self.request, self.usage, task, nodes, partial, self.budget)

    def _twins(self, bin: Bin) -> Iterator[Bin]:
        """Divide nodes that are alike inside by what the request can tell of them from outside."""
        nodes = bin.places
        while nodes:
            self.budget.spend(0.25 + len(self._named_nodes) / 32)
            rank = (nodes ^ nodes - 1).bit_length() - 1
            twins = self._alike_outside(rank, nodes)
            nodes ^= twins
            yield Bin((*cast(tuple[Use, Load], bin.key), rank), twins, bin.capacity, True)

    def _alike_outside(self, rank: int, nodes: int) -> int:
        """`rank` is the lowest of the nodes."""
        twins = nodes & self.graph.nodes_in[self.graph.holder[rank]] if self._chooses_vertices else nodes
        for named in self._named_nodes:
            twins &= named if named >> rank & 1 else ~named
        return twins

    @cached_property
    def _chooses_vertices(self) -> bool:
        types = self.tree.of_type
        return any(
            task.want.kind is Kind.VERTEX and task.want.type in types for task in self.request.least.tasks
        )

    def _choose(self, task: Task, shares: list[Share], partial: Partial) -> Partial | None:
        chosen = super()._choose(task, shares, partial)
        if chosen is None or not task.want.inner:
            return chosen
        nodes = sum(places for bin, places, _ in shares if bin.on_nodes)
        if any(self.graph.nodes_below(vertex) & nodes for vertex in idset.ids(chosen.owned ^ partial.owned)):
            return None
        return _load(task, [share for share in shares if share[0].on_nodes], chosen)

    def _is_untouched(self, vertex: int, partial: Partial) -> bool:
        nodes = self.graph.nodes_below(vertex)
        available = nodes & self._idle == nodes and not nodes & partial.loaded_nodes
        return available and super()._is_untouched(vertex, partial)

    def _likeness(self, vertex: int, partial: Partial, untouched: bool) -> Hashable:
        if any(named & self.graph.nodes_below(vertex) for named in self._named_nodes):
            return vertex
        return super()._likeness(vertex, partial, untouched)

    def _is_leaf(self, vertex: int) -> bool:
        return not self.graph.nodes_below(vertex) and super()._is_leaf(vertex)

    def _draw(self, task: Task, pools: int, solution: Solution) -> bool:
        missing = self._draw_here(task, pools, solution)
        if not missing or not task.want.inner:
            return not missing
        rest = Task(task.want, missing, 1, task.scope)
        shares = pack(missing, self._node_bins(rest, solution.partial))
        if shares is None:
            self.exhaustive &= not self._trades_pools(solution.partial)
            return False
        solution.partial = _load(rest, shares, solution.partial)
        return True

    def _trades_pools(self, partial: Partial) -> bool:
        """Whether drawing less of one pool from a node could have left more of another there.

        It can if the node's load takes vertices whole, and with them their pools.
        """
        return len({task.want.type for task in partial.owed if task.want.inner}) > 1 and any(
            want.kind is Kind.VERTEX and want.exclusive
            for load in partial.loads
            for task in load
            for want in task.want.walk()
        )


def _load(task: Task, shares: list[Share], partial: Partial) -> Partial:
    loads = dict(partial.loads)
    nodes = 0
    for bin, places, each in shares:
        before = cast(tuple[Use, Load], bin.key)[1]
        if before and (rest := loads.pop(before) ^ places):
            loads[before] = rest
        after = loaded(before, task, each)
        loads[after] = loads.get(after, 0) | places
        nodes |= places
    named = nodes if task.want.kind is Kind.NODE else 0
    return replace(
        partial,
        loads=loads,
        loaded_nodes=partial.loaded_nodes | nodes,
        named_nodes=partial.named_nodes | named,
        owned_nodes=partial.owned_nodes | (named if task.want.exclusive else 0),
    )
