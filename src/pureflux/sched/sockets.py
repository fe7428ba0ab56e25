"""Keeps each slot on one socket, where a node's free resources allow it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Final

from pureflux.formats import idset
from pureflux.graph.tree import ROOT
from pureflux.sched.search import Load
from pureflux.sched.usage import Use
from pureflux.sched.wants import Kind, Task, Want

SOCKET: Final = "socket"

#: What one instance asks for, and how many instances there are.
_Bundle = tuple[Sequence[Task], int]


def on_sockets(use: Use, load: Load) -> tuple[list[Task], bool]:
    """A load of leaves and pools, as tasks in the scopes of sockets. They fit if and only if the load does.

    The flag tells whether a slot is left across sockets that one idle socket would have held.
    """
    sockets = _Sockets(use)
    everything = [task for each in load for task in each.want.tasks_in(ROOT, each.total)]
    if len(everything) > 1 and not sockets.take(everything, 1):
        return sockets.tasks, False
    split = False
    for each in load:
        for tasks, instances in _bundles(each.want, each.total):
            if left := sockets.take(tasks, instances):
                sockets.tasks += [Task(task.want, task.total * left) for task in tasks]
                split = split or not _Sockets(Use(use.tree)).take(tasks, 1)
    return sockets.tasks, split


def _bundles(want: Want, instances: int) -> Iterator[_Bundle]:
    for child in want.children:
        if child.kind is Kind.GROUP:
            yield from _bundles(child, instances * child.count)
    if own := [Task(child, child.count) for child in want.children if child.kind is not Kind.GROUP]:
        yield own, instances


class _Sockets:
    def __init__(self, use: Use) -> None:
        self.tasks: list[Task] = []
        self._use = use
        self._order = list(idset.ids(use.tree.layers[SOCKET][-1]))
        self._below = sum(map(use.tree.below, self._order))
        self._given: Counter[tuple[int, str]] = Counter()

    def take(self, tasks: Sequence[Task], instances: int) -> int:
        """Put instances on sockets, and return how many are left. Types that no socket has lie anywhere."""
        needs: dict[str, int] = {}
        for task in tasks:
            if self._use.tree.of_type.get(kind := task.want.type, 0) & self._below:
                needs[kind] = needs.get(kind, 0) + task.total
        used = []
        for socket in self._order:
            rooms = (self._room(socket, kind) // amount for kind, amount in needs.items())
            if instances and (here := min(instances, min(rooms, default=instances))):
                instances -= here
                used.append(socket)
                for kind, amount in needs.items():
                    self._given[socket, kind] += amount * here
                self.tasks += [
                    Task(task.want, task.total * here, 1, socket if task.want.type in needs else ROOT)
                    for task in tasks
                ]
        self._order.sort(key=lambda socket: socket not in used)
        return instances

    def _room(self, socket: int, kind: str) -> int:
        use = self._use
        vertices = use.tree.below(socket)
        room = use.room(kind, vertices if kind in use.tree.pools else vertices & ~use.busy())
        return room - self._given[socket, kind]
