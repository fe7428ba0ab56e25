"""Says, in numbers, why a request that would fit an idle cluster does not fit now."""

import contextlib
import itertools
from collections.abc import Iterable, Iterator
from typing import Final

from pureflux.formats import hostlist, idset
from pureflux.graph.tree import ROOT
from pureflux.protocol.reports import Reason
from pureflux.sched import short_units, shortage
from pureflux.sched.budget import Budget, largest
from pureflux.sched.cluster_search import ClusterSearch
from pureflux.sched.errors import Undecided, show
from pureflux.sched.matcher import Matcher
from pureflux.sched.nodes import NOTHING_CHOSEN, Fitter, loaded
from pureflux.sched.request import Request
from pureflux.sched.usage import Usage, Use
from pureflux.sched.wants import Kind, Task, Want

#: Enough for a few thousand nodes that are all in different states.
_STEPS: Final = 4000
_MOST_PARTS_EXAMINED: Final = 32
_MOST_SHORTAGES: Final = 8


def reasons(matcher: Matcher, request: Request, usage: Usage, up: int, drained: int) -> list[Reason]:
    """There are none if the request fits."""
    texts = []
    try:
        if matcher.match(request, usage, up):
            return []
    except Undecided:
        texts.append("the search found no fit within its budget, though there may be one")
    survey = _Survey(request, usage, up, drained)
    texts += itertools.islice(survey.shortages(), _MOST_SHORTAGES)
    texts = texts or ["each part of it fits alone, but they do not fit together"]
    found = [Reason("shortage", text) for text in texts]
    graph = usage.graph
    with contextlib.suppress(Undecided):
        if (absent := request.allowed & ~up) and not matcher.match(request, Usage(graph), up):
            hosts = show(hostlist.compress(graph.hosts[rank] for rank in idset.ids(absent)))
            found.append(Reason("down", f"it cannot run without nodes that are drained or down: {hosts}"))
    return found


class _Survey:
    """All its searches share one budget."""

    def __init__(self, request: Request, usage: Usage, up: int, drained: int) -> None:
        self._request = request
        self._usage = usage
        self._graph = usage.graph
        self._up = up
        self._drained = drained
        self._fitter = Fitter()
        self._budget = Budget(_STEPS)
        self._search = ClusterSearch(request, usage, request.allowed & up, self._fitter, self._budget)

    def shortages(self) -> Iterator[str]:
        form = self._request.least
        told: set[str] = set()
        for task in itertools.islice(_on_nodes(form, 1), _MOST_PARTS_EXAMINED):
            if text := self._of_nodes(task):
                told |= {"node", *task.want.content}
                yield text
        for kind, amount in form.content.items():
            if kind not in told and (room := self._search.room(kind, ROOT, NOTHING_CHOSEN)) < amount:
                told.add(kind)
                yield self._in_all(kind, amount, room)
        if text := short_units.explain(self._request, self._usage, self._request.allowed & self._up):
            yield text
        elif not told:
            yield from self._of_arrangement()

    def _in_all(self, kind: str, needed: int, room: int) -> str:
        request = self._request
        idle = ClusterSearch(request, Usage(self._graph), request.allowed, self._fitter, self._budget)
        total = shortage.number(request, kind, idle.room(kind, ROOT, NOTHING_CHOSEN))
        free = shortage.number(request, kind, room)
        return f"needs {shortage.quantity(request, kind, needed)}, with {free} of {total} free"

    def _of_arrangement(self) -> Iterator[str]:
        def fit(total: int) -> object:
            return self._search.solve([Task(task.want, total, task.groups)], NOTHING_CHOSEN)

        for task in self._request.least.tasks:
            text = f"needs {show(shortage.part(self._request, task))}; enough is free in all, but"
            try:
                most = largest(0, task.total, fit)
            except Undecided:
                yield f"{text} no such arrangement was found"
                return
            if most < task.total:
                yield f"{text} arranged like that there is room for {most}"

    def _of_nodes(self, task: Task) -> str | None:
        """Account for every node, if too few can take what a task puts on nodes."""
        nodes = self._graph.ranks
        verdicts = []

        def rule_out(these: int, one: str, many: str, detail: str = "") -> None:
            nonlocal nodes
            if count := (these & nodes).bit_count():
                verdicts.append(f"{count} {one if count == 1 else many}{detail}")
                nodes &= ~these

        want, usage = task.want, self._usage
        rule_out(~self._request.allowed, "fails", "fail", f" the constraint {self._request.constraint}")
        if want.ids is not None:
            rule_out(~want.ids, "is", "are", " not named")
        for kind in want.content:
            lacking = sum(ranks for tree, ranks in self._graph.insides.items() if kind not in tree.of_type)
            rule_out(lacking, "has", "have", f" no {self._plural(kind)}")
        rule_out(self._too_small(task, nodes), "is", "are", " too small")
        absent, nodes = nodes & ~self._up, nodes & self._up
        short = {
            kind: nodes & ~usage.room[kind].at_least(amount, nodes) for kind, amount in want.content.items()
        }
        if want.exclusive:
            rule_out(~usage.idle, "is", "are", " in use")
        full = usage.whole
        for lacking in short.values():
            full |= lacking
        rule_out(full, "is", "are", f" full{self._lacks(short, full & nodes)}")
        try:
            fitting, room = self._capacity(task, nodes)
        except Undecided:
            rule_out(nodes, "has", "have", " enough of each type but could not all be searched")
        else:
            if room >= task.total:
                return None
            rule_out(~fitting, "has", "have", " enough free but not in the right places")
            rule_out(fitting, "has", "have", " room" if want.kind is Kind.NODE else f" room for {room}")
        nodes = absent
        rule_out(self._drained, "is", "are", " drained")
        rule_out(absent, "is", "are", " down")
        everything = shortage.quantity(self._request, "node", self._graph.ranks.bit_count())
        return f"needs {self._demand(task)}; of {everything} {', '.join(verdicts)}"

    def _too_small(self, task: Task, nodes: int) -> int:
        small = 0
        with contextlib.suppress(Undecided):
            for tree, ranks in self._graph.insides.items():
                if ranks & nodes:
                    load = loaded((), task, 1)
                    small |= 0 if self._fitter.fit(self._request, Use(tree), load, self._budget) else ranks
        return small

    def _capacity(self, task: Task, nodes: int) -> tuple[int, int]:
        """The nodes that can take an instance, and how many they can take together."""
        asked = Task(task.want, 1) if task.want.kind is Kind.NODE else task
        fitting = room = 0
        for bin in self._fitter.bins(self._request, self._usage, asked, nodes, NOTHING_CHOSEN, self._budget):
            fitting |= bin.places
            room += bin.places.bit_count() * bin.capacity
            if room >= task.total:
                break
        return fitting, room

    def _lacks(self, short: dict[str, int], full: int) -> str:
        counts = {kind: count for kind, nodes in short.items() if (count := (nodes & full).bit_count())}
        if len(short) < 2 or not counts:
            return ""
        if set(counts.values()) == {full.bit_count()}:
            return f" (short of {_listed(map(self._plural, counts))})"
        return f" ({', '.join(f'{count} short of {self._plural(kind)}' for kind, count in counts.items())})"

    def _demand(self, task: Task) -> str:
        want, total = task.want, task.total
        content = _listed(shortage.quantity(self._request, *entry) for entry in want.content.items())
        if want.kind is Kind.SEAT:
            each = content or "a place"
            return f"{each} on one node" if total == 1 else f"{total} slots, each with {each} on one node"
        nodes = f"{'one' if total == 1 else total} {'whole ' * want.exclusive}node{'s' * (total > 1)}"
        return f"{content} on {'each of ' * (total > 1)}{nodes}" if content else nodes

    def _plural(self, kind: str) -> str:
        return show(kind) if kind in self._graph.units else shortage.noun(kind, 2)


def _on_nodes(want: Want, times: int) -> Iterator[Task]:
    """What a want puts on nodes, at any depth."""
    for task in want.tasks:
        if task.want.kind in (Kind.NODE, Kind.SEAT):
            yield Task(task.want, task.total * times, task.groups * times)
        else:
            yield from _on_nodes(task.want, task.total * times)


def _listed(words: Iterable[str]) -> str:
    *others, last = [*words] or [""]
    return f"{', '.join(others)} and {last}" if others else last
