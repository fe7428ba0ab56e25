"""Fits loads into single nodes. Nodes in the same state give the same answer, so answers are remembered."""

from collections.abc import Iterator, Mapping
from typing import Final

from pureflux.graph.tree import ROOT
from pureflux.sched.budget import Budget, largest
from pureflux.sched.request import Request
from pureflux.sched.search import Load, Partial, Search, Solution
from pureflux.sched.sockets import SOCKET, on_sockets
from pureflux.sched.spread import Bin
from pureflux.sched.usage import Hold, Usage, Use
from pureflux.sched.wants import Kind, Task, Want

_KEPT_FITS: Final = 8192
#: Trying all of a job's own nodes first would be quadratic in its kinds of slot.
_LOADS_TRIED_FIRST: Final = 8
NOTHING_CHOSEN: Final = Partial()


class Fit:
    """Where a load lies in a node."""

    __slots__ = ("hold", "load", "solution", "split")

    def __init__(self, load: Load, solution: Solution, hold: Hold, split: bool) -> None:
        self.load = load
        self.solution = solution
        self.hold = hold
        #: Whether a slot lies across sockets, though one would have been large enough.
        self.split = split


class Fitter:
    def __init__(self) -> None:
        self._fits: dict[tuple[Use, Load], Fit | None] = {}

    def fit(self, request: Request, use: Use, load: Load, budget: Budget) -> Fit | None:
        key = (use, load)
        if key in self._fits:
            return self._fits[key]
        budget.spend()
        tasks: list[Task] = []
        local = split = False
        for task in load:
            tasks += task.want.tasks_in(ROOT, task.total) if task.want.kind is Kind.GROUP else [task]
            local |= task.want.divisible
        if local := local and _has_a_choice_of_sockets(use, load):
            tasks, split = on_sockets(use, load)
        search = Search(request, use, budget)
        fit = None
        if solution := search.solve(tasks, NOTHING_CHOSEN):
            hold = search.hold(solution)
            if not (hold.taken or hold.shared or hold.drawn):
                hold = Hold(shared=1 << ROOT)
            fit = Fit(load, _unscoped(solution) if local else solution, hold, split)
        if len(self._fits) >= _KEPT_FITS:
            self._fits.clear()
        self._fits[key] = fit
        return fit

    def bins(
        self, request: Request, usage: Usage, task: Task, nodes: int, partial: Partial, budget: Budget
    ) -> Iterator[Bin]:
        """Nodes that can take instances of a task: the job's own first, then busy ones, so as to pack.

        Each key starts with the nodes' state and load.
        """
        want, inner = task.want, task.want.inner
        assert inner is not None
        most = task.total
        nodes = with_room(usage, inner.needs, nodes)
        if want.kind is Kind.NODE:
            most = 1
            if want.ids is not None:
                nodes &= want.ids
            if want.exclusive:
                nodes &= usage.idle & ~partial.loaded_nodes
            elif partial.named_nodes:
                nodes &= ~partial.named_nodes
            if nodes.bit_count() < task.total:
                return
        fresh = nodes & ~partial.loaded_nodes if partial.loaded_nodes else nodes
        idle = fresh & usage.idle
        tiers: list[tuple[Load, int]] = [((), fresh ^ idle), ((), idle)]
        if partial.loads:
            own = list(partial.loads.items())
            tiers = own[-_LOADS_TRIED_FIRST:] + tiers + own[:-_LOADS_TRIED_FIRST]
        for load, having in tiers:
            if not (candidates := having & nodes):
                continue
            for use, members in usage.alike(candidates):
                budget.spend(0.25 + len(load) / 16)
                if capacity := self._capacity(request, use, load, task, most, budget):
                    yield Bin((use, load), members, capacity, True)

    def _capacity(self, request: Request, use: Use, load: Load, task: Task, most: int, budget: Budget) -> int:
        if most > 1 or load:
            assert task.want.inner is not None
            for kind, amount in task.want.inner.needs.items():
                asked = sum(earlier.total * earlier.want.needs.get(kind, 0) for earlier in load)
                most = min(most, (use.room(kind) - asked) // amount)
        return largest(
            0, most, lambda instances: self.fit(request, use, loaded(load, task, instances), budget)
        )


def with_room(usage: Usage, needs: Mapping[str, int], nodes: int) -> int:
    for kind, amount in needs.items():
        nodes = usage.room[kind].at_least(amount, nodes) if kind in usage.room else 0
    return nodes


def _has_a_choice_of_sockets(use: Use, load: Load) -> bool:
    several = use.tree.of_type.get(SOCKET, 0).bit_count() > 1
    return several and all(task.want.kind is Kind.GROUP and task.want.flat for task in load)


def _unscoped(solution: Solution) -> Solution:
    """The request named no sockets, so its slots are dealt from the whole node."""
    leaves: dict[tuple[Want, int], int] = {}
    for (want, _), some in solution.leaves.items():
        leaves[want, ROOT] = leaves.get((want, ROOT), 0) | some
    solution.leaves = leaves
    return solution


def loaded(load: Load, task: Task, instances: int) -> Load:
    """A node's load, with some instances of a task added."""
    inner = task.want.inner
    assert inner is not None
    return (*load, Task(inner, instances, task.groups if inner.shareable else 1))
