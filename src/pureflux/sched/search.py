"""A complete search for a request's place in one tree.

Vertices that matter are chosen by backtracking, which tries only one of any that are interchangeable. Leaves
and pools are only counted, at the end: their scopes are nested or apart, so narrowest first is exact.
"""

from collections.abc import Hashable, Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from pureflux.formats import idset
from pureflux.sched.budget import Budget, largest
from pureflux.sched.request import Request
from pureflux.sched.spread import Bin, Share, spreads
from pureflux.sched.usage import Hold, Use
from pureflux.sched.wants import Kind, Task, Want

#: All that one job asks of one node.
Load = tuple[Task, ...]


class Choice(Struct, frozen=True):
    task: Task
    shares: list[Share]
    earlier: "Choice | None"


class Partial(Struct, frozen=True):
    """The choices made so far."""

    last: Choice | None = None
    #: The tasks that are only counted.
    owed: tuple[Task, ...] = ()
    #: The chosen vertices; those of them that are exclusive; and those that are shared ends of the request.
    chosen: int = 0
    owned: int = 0
    claimed: int = 0
    #: The nodes that have each load.
    loads: dict[Load, int] = {}
    #: The nodes that have a load; those of them that the request names; and those that are exclusive.
    loaded_nodes: int = 0
    named_nodes: int = 0
    owned_nodes: int = 0


class Solution(Struct):
    partial: Partial
    #: The leaves that each want got below each scope.
    leaves: dict[tuple[Want, int], int] = {}
    given: int = 0
    drawn: dict[int, int] = {}


class _Agenda(Struct, frozen=True):
    first: Task
    rest: "_Agenda | None"


_State = tuple[Partial, _Agenda | None]


class Search:
    def __init__(self, request: Request, use: Use, budget: Budget) -> None:
        self.request = request
        self.use = use
        self.tree = use.tree
        self.budget = budget
        self.busy = use.busy()

    def solve(self, tasks: Sequence[Task], start: Partial) -> Solution | None:
        root = _schedule(tasks, start, None)
        if root[1] is None:
            return self._settle(root[0])
        branches: list[Iterator[_State]] = [self._branch(root[0], root[1])]
        parts_checked = len(tasks) == 1
        while branches:
            self.budget.spend()
            if (state := next(branches[-1], None)) is None:
                branches.pop()
            elif state[1] is not None:
                branches.append(self._branch(state[0], state[1]))
                continue
            elif solution := self._settle(state[0]):
                return solution
            self.budget.back_out()
            if branches and not parts_checked:
                # A task that fails by itself would otherwise fail once for every choice made before it.
                parts_checked = True
                if not self._settle(root[0]) or not all(self.solve([task], start) for task in tasks):
                    return None
        return None

    def hold(self, solution: Solution) -> Hold:
        partial = solution.partial
        taken = solution.given | self.tree.subtrees(partial.owned)
        shared = partial.claimed | partial.chosen & self.tree.cores_and_gpus
        drawn = sorted(entry for entry in solution.drawn.items() if not taken >> entry[0] & 1)
        return Hold(taken, shared & ~taken, tuple(drawn))

    def room(self, kind: str, scope: int, partial: Partial) -> int:
        """An upper bound on how much of a type can be had below a vertex."""
        return self.use.room(kind, self.tree.below(scope))

    def _branch(self, partial: Partial, agenda: _Agenda) -> Iterator[_State]:
        task = agenda.first
        for shares in self._spreads(task, partial):
            self.budget.spend(len(shares) / 2)
            if chosen := self._choose(task, shares, partial):
                below = [
                    below
                    for bin, places, each in shares
                    if not bin.on_nodes and task.want.children
                    for vertex in idset.ids(places)
                    for below in task.want.tasks_in(vertex, each)
                ]
                self.budget.spend(len(below) / 8)
                yield _schedule(below, chosen, agenda.rest)

    def _spreads(self, task: Task, partial: Partial) -> Iterator[list[Share]]:
        return spreads(task.total, self._bins(task, partial), self.budget)

    def _choose(self, task: Task, shares: list[Share], partial: Partial) -> Partial | None:
        want = task.want
        vertices = sum(places for bin, places, _ in shares if not bin.on_nodes)
        nested = want.exclusive and len(self.tree.layers.get(want.type, ())) > 1
        if nested and any(self.tree.below(vertex) & vertices for vertex in idset.ids(vertices)):
            return None
        return replace(
            partial,
            last=Choice(task, shares, partial.last),
            chosen=partial.chosen | vertices,
            owned=partial.owned | (vertices if want.exclusive else 0),
            claimed=partial.claimed | (0 if want.exclusive or want.children else vertices),
        )

    def _bins(self, task: Task, partial: Partial) -> Iterator[Bin]:
        want, tree = task.want, self.tree
        if want.kind is not Kind.VERTEX or want.type not in tree.of_type:
            return
        candidates = self._region(task.scope, partial) & ~self.use.taken
        if want.ids is not None:
            candidates &= tree.select(want.type, want.ids)
        if not want.children:
            candidates &= ~partial.claimed
        # A shared end of the request, such as a GPU outside any slot, doubles up only when it has to.
        tiers = (candidates,) if want.children else (candidates & ~self.busy, candidates & self.busy)
        capacities: dict[Hashable, int] = {}
        for layer in (tier & layer for tier in tiers for layer in tree.layers[want.type]):
            for vertex in idset.ids(layer):
                self.budget.spend(0.25)
                untouched = self._is_untouched(vertex, partial)
                if want.exclusive and not untouched:
                    continue
                key = self._likeness(vertex, partial, untouched)
                if key not in capacities:
                    capacities[key] = self._capacity(task, vertex, partial)
                if capacities[key]:
                    yield Bin(key, 1 << vertex, capacities[key])

    def _capacity(self, task: Task, vertex: int, partial: Partial) -> int:
        """How many instances would fit on a vertex if nothing else were still to come."""
        want = task.want
        if not want.children:
            return 1
        self.budget.spend(1 + len(partial.owed) / 32)
        rooms = (self.room(kind, vertex, partial) // amount for kind, amount in want.content.items())
        bound = min(task.total, task.groups if want.shareable else 1, *rooms)
        within = self.tree.subtree(vertex)
        start = replace(partial, owed=tuple(owed for owed in partial.owed if within >> owed.scope & 1))
        return largest(0, bound, lambda instances: self.solve(want.tasks_in(vertex, instances), start))

    def _is_untouched(self, vertex: int, partial: Partial) -> bool:
        """Whether all of a vertex is there to be had."""
        return not self.tree.subtree(vertex) & (self.busy | partial.chosen)

    def _likeness(self, vertex: int, partial: Partial, untouched: bool) -> Hashable:
        """A key that is equal for vertices that can be swapped without changing the rest of the search."""
        tree = self.tree
        self.budget.spend(len(self.request.ids) / 16)
        named = [tree.select(kind, ids) for (kind, _), ids in self.request.ids.items()]
        if not untouched and (partial.chosen >> vertex & 1 or not self._is_leaf(vertex)):
            return vertex
        if any(vertices & tree.below(vertex) for vertices in named):
            return vertex
        shape = self.request.graph.shapes[tree][vertex]
        return tree.parent[vertex], shape, untouched, *(vertices >> vertex & 1 for vertices in named)

    def _is_leaf(self, vertex: int) -> bool:
        return not self.tree.below(vertex)

    def _fences(self, scope: int, partial: Partial) -> list[int]:
        """The exclusive vertices below a scope. Only their own part of the request may enter them."""
        fences = partial.owned & self.tree.below(scope)
        self.budget.spend(fences.bit_count() / 16)
        return list(idset.ids(fences))

    def _region(self, scope: int, partial: Partial) -> int:
        region = self.tree.below(scope)
        if partial.owned:
            for fence in self._fences(scope, partial):
                region &= ~self.tree.subtree(fence)
        return region

    def _settle(self, partial: Partial) -> Solution | None:
        tree, owed = self.tree, partial.owed
        self.budget.spend(len(owed) / 2)
        solution = Solution(partial)
        for task in sorted(owed, key=lambda task: -tree.depth[task.scope]) if len(owed) > 1 else owed:
            want = task.want
            region = self._region(task.scope, partial) & tree.of_type.get(want.type, 0)
            if want.kind is Kind.POOL:
                if not self._draw(task, region, solution):
                    return None
                continue
            free = region & ~(self.busy | partial.claimed | solution.given)
            if free.bit_count() < task.total:
                return None
            leaves = idset.lowest(free, task.total)
            solution.given |= leaves
            solution.leaves[want, task.scope] = solution.leaves.get((want, task.scope), 0) | leaves
        return solution

    def _draw(self, task: Task, pools: int, solution: Solution) -> bool:
        return not self._draw_here(task, pools, solution)

    def _draw_here(self, task: Task, pools: int, solution: Solution) -> int:
        """Draw on pools of this tree, and return the amount that is still missing."""
        missing = task.total
        if pools:
            self.budget.spend(pools.bit_count() / 16)
            for pool, left in self.use.left_in_pools(task.want.type, pools).items():
                already = solution.drawn.get(pool, 0)
                if amount := min(missing, left - already):
                    solution.drawn[pool] = already + amount
                    missing -= amount
        return missing


def _schedule(tasks: Sequence[Task], partial: Partial, agenda: _Agenda | None) -> _State:
    owed = []
    for task in reversed(tasks):
        if task.want.counted:
            owed.append(task)
        else:
            agenda = _Agenda(task, agenda)
    return replace(partial, owed=(*partial.owed, *reversed(owed))) if owed else partial, agenda
