"""Chooses among the places where a request fits. Nothing here decides whether it does."""

import contextlib
import functools
import itertools
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Final, cast

from pureflux.formats import idset
from pureflux.sched.budget import STEPS, Budget, largest
from pureflux.sched.errors import Undecided
from pureflux.sched.match import Match
from pureflux.sched.nodes import NOTHING_CHOSEN, loaded, with_room
from pureflux.sched.placer import Placer, only_task
from pureflux.sched.search import Load
from pureflux.sched.spread import Bin, level, pack
from pureflux.sched.tally import Tally
from pureflux.sched.usage import Usage, Use
from pureflux.sched.wants import Kind, Task

#: These bounds keep the cost of a small job from growing with the cluster.
_BUSY_STATES_TRIED: Final = 16
_CONTAINERS_TRIED: Final = 8
_STEPS: Final = STEPS // 4


class Preferences:
    """Starts from a match, and keeps the last better one that it finds within its budget."""

    def __init__(self, placer: Placer, match: Match, usage: Usage, allowed: int) -> None:
        self._placer = placer
        self._best = match
        self._request = match.request
        self._task = only_task(match.form)
        self._usage = usage
        self._graph = usage.graph
        self._allowed = allowed
        self._budget = Budget(_STEPS)

    def packed(self) -> Match:
        with contextlib.suppress(Undecided):
            self._gather()
        with contextlib.suppress(Undecided):
            self._keep_on_sockets()
        return self._best

    def spread(self) -> Match:
        with contextlib.suppress(Undecided):
            found = self._level(self._task) if self._task else self._place(self._usage.idle)
            self._best = found or self._best
        return self._best

    def ranked(self, best_nodes: Callable[[int], int], tiers: int) -> Match:
        """On the fewest tiers that will do. `best_nodes` gives the nodes of so many."""
        with contextlib.suppress(Undecided):
            self._best = self._fewest(best_nodes, 1, tiers + 1) or self._best
        return self._best

    def _place(self, nodes: int) -> Match | None:
        return self._placer.place(
            self._request, self._best.form, self._usage, self._allowed & nodes, self._budget
        )

    def _fewest(self, nodes_of: Callable[[int], int], least: int, too_many: int) -> Match | None:
        fit = functools.cache(lambda fewer: self._place(nodes_of(too_many - fewer)))
        fewer = largest(0, too_many - least, fit)
        return fit(fewer) if fewer else None

    def _containers(self, nodes: int) -> Iterator[int]:
        """The lowest containers of some nodes, each as all its nodes."""
        graph = self._graph
        while nodes:
            yield (members := graph.nodes_in[graph.holder[(nodes ^ nodes - 1).bit_length() - 1]])
            nodes ^= nodes & members

    def _nodes(self) -> int:
        return sum(grant.nodes for grant in self._best.grants)

    def _gather(self) -> None:
        if len(self._graph.nodes_in) < 2 or (spanned := len(list(self._containers(self._nodes())))) < 2:
            return
        candidates, room, needed = self._room()
        rooms: list[tuple[int, int]] = []
        tries = _CONTAINERS_TRIED
        for members in self._containers(candidates):
            rooms.append((room.total(members & candidates), members))
            if rooms[-1][0] >= needed and tries:
                tries -= 1
                if match := self._place(members):
                    self._best = match
                    return
        rooms.sort(key=operator.itemgetter(0), reverse=True)
        totals = itertools.accumulate(amount for amount, _ in rooms)
        least = 1 + sum(total < needed for total in totals)
        if least < spanned:
            found = self._fewest(lambda count: sum(members for _, members in rooms[:count]), least, spanned)
            self._best = found or self._best

    def _room(self) -> tuple[int, Tally, int]:
        """The nodes that may be of use, at most how much of the request each can take, and how much it is."""
        usage, task, content = self._usage, self._task, self._best.form.content
        nodes = self._allowed & ~usage.whole
        room = Tally()
        if task is None and "core" in content:
            return nodes, usage.room["core"], content["core"]
        if task is None:
            room.change(nodes, 0, 1)
            return nodes, room, content.get("node", 1)
        needs = task.want.content
        candidates = nodes = with_room(usage, needs, nodes & usage.idle if task.want.exclusive else nodes)
        most = 1 if task.want.kind is Kind.NODE else task.total

        def taking(instances: int) -> int:
            return with_room(usage, {kind: amount * instances for kind, amount in needs.items()}, nodes)

        def all_take(instances: int) -> bool:
            return taking(instances) == nodes

        instances = 1
        while nodes:
            self._budget.spend(0.25)
            instances = largest(instances, most, all_take)
            more = taking(instances + 1) if instances < most else 0
            room.change(nodes ^ more, 0, instances)
            nodes = more
        return candidates, room, task.total

    def _keep_on_sockets(self) -> None:
        task, idle = self._task, self._usage.idle
        split = any(grant.fit and grant.fit.split for grant in self._best.grants)
        if not task or not split or task.want.exclusive:
            return
        nodes = self._allowed if task.total == 1 else self._allowed & sum(self._containers(self._nodes()))
        busy = itertools.islice(self._bins(task, nodes & ~idle), _BUSY_STATES_TRIED + len(self._best.grants))
        bins = self._unsplit(task, itertools.chain(busy, self._bins(task, nodes & idle)))
        if shares := pack(task.total, bins):
            found = self._placer.granted(self._request, self._best.form, self._usage, shares, self._budget)
            self._best = found or self._best

    def _unsplit(self, task: Task, bins: Iterable[Bin]) -> Iterator[Bin]:
        def is_whole(use: Use, instances: int) -> bool:
            fit = self._placer.fitter.fit(self._request, use, loaded((), task, instances), self._budget)
            return fit is not None and not fit.split

        for bin in bins:
            if capacity := largest(0, bin.capacity, functools.partial(is_whole, _use(bin))):
                yield Bin(bin.key, bin.places, capacity, True)

    def _level(self, task: Task) -> Match | None:
        usage = self._usage
        nodes = with_room(usage, task.want.content, self._allowed & ~usage.whole)
        if task.want.kind is Kind.NODE and task.want.exclusive:
            return None
        self._budget = self._placer.budget_for(task, self._budget)
        for among in dict.fromkeys((self._emptiest(nodes, task.total), nodes)):
            bins = sorted(self._bins(task, among), key=lambda bin: -_use(bin).room("core"))
            if pack(task.total, bins):
                shares = level(task.total, bins)
                return self._placer.granted(self._request, self._best.form, usage, shares, self._budget)
        return None

    def _emptiest(self, nodes: int, count: int) -> int:
        """So many of some nodes, with the most free cores."""
        cores = self._usage.room.get("core") or Tally()
        most = max(tree.of_type.get("core", 0).bit_count() for tree in self._graph.insides)
        least = largest(0, most, lambda free: cores.at_least(free, nodes).bit_count() >= count)
        more = cores.at_least(least + 1, nodes)
        return more | idset.lowest(cores.at_least(least, nodes) ^ more, count - more.bit_count())

    def _bins(self, task: Task, nodes: int) -> Iterator[Bin]:
        asked = Task(task.want, 1) if task.want.kind is Kind.NODE else task
        nodes &= ~self._usage.whole
        return self._placer.fitter.bins(
            self._request, self._usage, asked, nodes, NOTHING_CHOSEN, self._budget
        )


def _use(bin: Bin) -> Use:
    return cast(tuple[Use, Load], bin.key)[0]
