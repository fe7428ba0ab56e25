"""A request as the search sees it: a tree of wants with fixed counts."""

from collections.abc import Iterator, Mapping, Sequence
from enum import Enum, auto

from msgspec import Struct

from pureflux.graph.tree import ROOT


class Kind(Enum):
    #: A slot, the content of a node, or the whole request. It has no vertex of its own.
    GROUP = auto()
    #: An amount, drawn from any pools in scope.
    POOL = auto()
    #: Exclusive leaves, such as cores. Any in scope will do, so they are counted and never searched for.
    LEAF = auto()
    #: A vertex that has to be chosen.
    VERTEX = auto()
    #: A node that the request names. No two are the same node.
    NODE = auto()
    #: The node that a slot lies on, if the request names none. Many may be the same node.
    SEAT = auto()


class Want:
    """`count` instances of something, in each instance of its parent. Wants are equal only to themselves."""

    def __init__(
        self,
        kind: Kind,
        type: str,
        count: int,
        children: Sequence["Want"] = (),
        *,
        exclusive: bool = False,
        ids: int | None = None,
        inner: "Want | None" = None,
        label: str | None = None,
        declared: Mapping[str, int] | None = None,
        covers_nodes: bool = False,
    ) -> None:
        self.kind = kind
        self.type = type
        self.count = count
        self.children = children
        self.exclusive = exclusive
        self.ids = ids
        #: Outside nodes, what an instance asks of a node that it is put on.
        self.inner = inner
        self.label = label
        #: The counts that the jobspec gives for one instance and all below it, in its own units.
        self.declared = declared or {}
        #: Whether an instance holds every node below it.
        self.covers_nodes = covers_nodes

        #: Whether instances with different parents may be the same vertex.
        self.shareable = kind is Kind.VERTEX and bool(children) and not exclusive
        #: Whether it is only counted, once all choices are made.
        self.counted = kind is Kind.POOL or kind is Kind.LEAF
        below = [inner] if inner and kind in (Kind.NODE, Kind.SEAT) else children
        #: The least of each type that must lie below one instance.
        self.content: dict[str, int] = {}
        for child in below:
            for name, amount in child.needs.items():
                self.content[name] = self.content.get(name, 0) + child.count * amount
        #: The same, with the instance itself if no other can use it.
        self.needs: dict[str, int] = dict(self.content)
        if not (self.shareable or kind is Kind.GROUP or kind is Kind.SEAT):
            self.needs[type] = self.needs.get(type, 0) + 1
        self.slots: int = (label is not None) + sum(child.count * child.slots for child in below)
        #: Whether an instance has a node, or some of one, for tasks to run on.
        self.on_nodes: bool = (
            covers_nodes or bool(inner and kind is not Kind.POOL) or any(child.on_nodes for child in children)
        )
        #: What one instance asks for, with groups dissolved, hardest first.
        self.tasks: list[Task] = sorted(_dissolve(children), key=_ease)
        #: Whether nothing below it has to be chosen.
        self.flat = all(task.want.counted for task in self.tasks)
        #: Whether one instance is several things, which could lie on different sockets.
        self.divisible = sum(task.total if task.want.kind is Kind.LEAF else 1 for task in self.tasks) > 1

    def tasks_in(self, scope: int, instances: int) -> list["Task"]:
        """What some instances that lie on one vertex ask for together."""
        return [
            Task(task.want, task.total * instances, task.groups * instances, scope) for task in self.tasks
        ]

    def walk(self) -> Iterator["Want"]:
        """Every want of the tree, children before parents."""
        for child in self.children:
            yield from child.walk()
        if self.inner:
            yield from self.inner.walk()
        yield self


class Task(Struct, frozen=True, gc=False):
    """Find `total` instances of a want below `scope`, for `groups` instances of its parent."""

    want: Want
    total: int
    groups: int = 1
    scope: int = ROOT


def _dissolve(wants: Sequence[Want]) -> Iterator[Task]:
    for want in wants:
        if want.kind is Kind.GROUP:
            yield from want.tasks_in(ROOT, want.count)
        else:
            yield Task(want, want.count)


def _ease(task: Task) -> tuple[bool, bool, bool, int, int]:
    want = task.want
    size = sum(want.content.get(kind, 0) for kind in ("node", "core", "gpu"))
    return want.ids is None, want.kind is not Kind.VERTEX, not want.exclusive, -len(want.content), -size
