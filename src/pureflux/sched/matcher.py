"""Finds resources for requests. Plain code: no I/O, no clock, and no change to the usage that it is shown."""

import math
from collections.abc import Hashable
from typing import Final, cast

from pureflux.formats import idset, slotmap
from pureflux.formats.jobspec import Jobspec
from pureflux.graph.model import Graph
from pureflux.graph.tree import ROOT
from pureflux.sched import shortage
from pureflux.sched.budget import Budget, largest
from pureflux.sched.cluster_search import ClusterSearch
from pureflux.sched.errors import Refusal, Undecided, Unsatisfiable
from pureflux.sched.match import Grant, Match
from pureflux.sched.nodes import NOTHING_CHOSEN, Fitter, loaded
from pureflux.sched.request import Request
from pureflux.sched.search import Load, Solution
from pureflux.sched.spread import pack
from pureflux.sched.usage import Hold, Usage, Use
from pureflux.sched.wants import Kind, Want

_KEPT_REQUESTS: Final = 512
_DEAD_ENDS_PER_LARGER_COUNT: Final = 400


class Matcher:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._empty = Usage(graph)
        self._fitter = Fitter()
        self._verdicts: dict[Hashable, Request | Refusal] = {}

    def admit(self, jobspec: Jobspec) -> Request:
        """Compile a request, or raise a Refusal if no fit is found even with every node up and idle."""
        key = (jobspec.resources, jobspec.constraint)
        verdict = self._verdicts.pop(key, None) or self._judge(jobspec)
        if len(self._verdicts) >= _KEPT_REQUESTS:
            del self._verdicts[next(iter(self._verdicts))]
        self._verdicts[key] = verdict
        if isinstance(verdict, Refusal):
            raise verdict.with_traceback(None)
        return verdict

    def forget_verdicts(self) -> None:
        """Call this when the graph's properties change, which puts admitted requests out of date."""
        self._verdicts.clear()

    def match(self, request: Request, usage: Usage, up: int) -> Match | None:
        """Place a request on nodes that are up. Return None if it does not fit, or raise Undecided."""
        allowed = request.allowed & up
        least = self._place(request, request.least, usage, allowed, Budget())
        return self._grow(least, usage, allowed) if least and request.open else least

    def _judge(self, jobspec: Jobspec) -> Request | Refusal:
        try:
            request = Request(jobspec, self.graph)
            if request.least.slots > slotmap.MAX_SLOTS or not self._place(
                request, request.least, self._empty, request.allowed, Budget()
            ):
                search = ClusterSearch(request, self._empty, request.allowed, self._fitter, Budget())
                return Unsatisfiable(shortage.explain(search))
        except Refusal as refusal:
            return refusal
        return request

    def _place(
        self, request: Request, form: Want, usage: Usage, allowed: int, budget: Budget
    ) -> Match | None:
        if len(form.tasks) == 1 and form.tasks[0].want.kind in (Kind.SEAT, Kind.NODE):
            return self._place_on_nodes(request, form, usage, allowed, budget)
        # A pool beside a slot may be drawn from any node, but is of most use on the slot's own.
        roomy = allowed
        for task in form.tasks:
            if task.want.kind is Kind.POOL and task.want.inner:
                roomy = usage.room[task.want.type].at_least(task.total, roomy)
        if roomy and roomy != allowed and (match := self._search(request, form, usage, roomy, budget)):
            return match
        return self._search(request, form, usage, allowed, budget)

    def _search(
        self, request: Request, form: Want, usage: Usage, allowed: int, budget: Budget
    ) -> Match | None:
        search = ClusterSearch(request, usage, allowed, self._fitter, budget)
        if any(search.room(kind, ROOT, NOTHING_CHOSEN) < amount for kind, amount in form.content.items()):
            return None
        if solution := search.solve(form.tasks, NOTHING_CHOSEN):
            return self._conclude(search, form, solution)
        if not search.exhaustive:
            raise Undecided
        return None

    def _place_on_nodes(
        self, request: Request, form: Want, usage: Usage, allowed: int, budget: Budget
    ) -> Match | None:
        """Nearly every request is for alike things on nodes. Then the first packing is as good as any."""
        task = form.tasks[0]
        want = task.want
        if want.inner and want.inner.flat:
            budget = Budget(math.inf)
        nodes = allowed ^ allowed & usage.whole
        shares = pack(task.total, self._fitter.bins(request, usage, task, nodes, NOTHING_CHOSEN, budget))
        if shares is None:
            return None
        grants = []
        for bin, places, each in shares:
            use = cast(tuple[Use, Load], bin.key)[0]
            fit = self._fitter.fit(request, use, loaded((), task, each), budget)
            assert fit is not None
            grants.append(
                Grant(places, use.tree, Hold(use.tree.everything) if want.exclusive else fit.hold, fit)
            )
        return Match(request, form, grants)

    def _conclude(self, search: ClusterSearch, form: Want, solution: Solution) -> Match:
        partial, usage = solution.partial, search.usage
        whole = partial.owned_nodes
        for vertex in idset.ids(partial.owned):
            whole |= self.graph.nodes_below(vertex)
        grants = []
        for load, nodes in (*partial.loads.items(), ((), whole & ~partial.loaded_nodes)):
            for use, members in usage.alike(nodes):
                fit = self._fitter.fit(search.request, use, load, Budget()) if load else None
                if members & whole:
                    grants.append(Grant(members & whole, use.tree, Hold(use.tree.everything), fit))
                if members & ~whole:
                    assert fit is not None
                    grants.append(Grant(members & ~whole, use.tree, fit.hold, fit))
        outside = search.hold(solution)
        return Match(search.request, form, grants, None if outside == Hold() else outside, partial.last)

    def _grow(self, best: Match, usage: Usage, allowed: int) -> Match:
        """Raise each open count in turn. A count that the budget leaves undecided is taken not to fit."""
        request = best.request
        budget = Budget()
        search = ClusterSearch(request, usage, allowed, self._fitter, budget)
        room = {kind: search.room(kind, ROOT, NOTHING_CHOSEN) for kind in best.form.content}
        counts = request.minimums
        found: dict[tuple[int, ...], Match | None] = {counts: best}

        def with_count(limit: int) -> tuple[int, ...]:
            return (*counts[:index], count.largest_within(limit) or count.minimum, *counts[index + 1 :])

        def fits(limit: int) -> Match | None:
            if (trial := with_count(limit)) not in found:
                budget.dead_ends = _DEAD_ENDS_PER_LARGER_COUNT
                try:
                    budget.spend(request.size)
                    found[trial] = self._place(request, request.form(trial), usage, allowed, budget)
                except Undecided:
                    found[trial] = None
            return found[trial]

        for index, count in enumerate(request.open.values()):
            if budget.steps < 0:
                break
            budget.steps -= request.size
            one_more = request.form((*counts[:index], count.minimum + 1, *counts[index + 1 :]))
            bound = count.minimum + _most_growth(best.form, one_more, room)
            counts = with_count(largest(count.minimum, count.largest_within(bound) or count.minimum, fits))
            best = found[counts] or best
        return best


def _most_growth(form: Want, one_more: Want, room: dict[str, int]) -> int:
    """How far the totals let a count grow, given the request as it is and with that count one higher."""
    steps = [(room[kind] - amount, one_more.content[kind] - amount) for kind, amount in form.content.items()]
    steps.append((slotmap.MAX_SLOTS - form.slots, one_more.slots - form.slots))
    return min(spare // step for spare, step in steps if step)
