"""Says, in numbers, why a request does not fit."""

from collections.abc import Iterator
from decimal import ROUND_DOWN, Context

from pureflux.formats import idset, slotmap
from pureflux.graph.description import measure
from pureflux.graph.tree import ROOT
from pureflux.sched.budget import largest
from pureflux.sched.cluster_search import ClusterSearch
from pureflux.sched.errors import Undecided, show
from pureflux.sched.nodes import NOTHING_CHOSEN
from pureflux.sched.request import Request
from pureflux.sched.usage import Use
from pureflux.sched.wants import Kind, Task, Want


def explain(search: ClusterSearch) -> str:
    """The plainest reason why the search's request, at its least, finds no fit."""
    request = search.request
    if not request.allowed and request.constraint:
        return f"no node meets the constraint {request.constraint}"
    reason = next(_reasons(search))
    if request.allowed != request.graph.ranks:
        allowed, nodes = request.allowed.bit_count(), request.graph.ranks.bit_count()
        return f"{reason} (the constraint {request.constraint} allows {allowed} of {nodes} nodes)"
    return reason


def _reasons(search: ClusterSearch) -> Iterator[str]:
    request = search.request
    form = request.least
    for kind, amount in _least_below(form):
        if (room := search.room(kind, ROOT, NOTHING_CHOSEN)) < amount:
            yield _short_in_all(request, kind, amount, room)
    if form.slots > slotmap.MAX_SLOTS:
        yield f"has {form.slots} slots; the limit is {slotmap.MAX_SLOTS}"
    try:
        for want in form.walk():
            if want.kind in (Kind.VERTEX, Kind.NODE, Kind.SEAT):
                yield from _too_large(search, want)
        for task in form.tasks:
            yield from _too_many(search, task)
        verdict = "each fits alone, but they do not fit together"
    except Undecided:
        verdict = "the cluster has enough in all, but not arranged like that"
    yield f"needs {show(' and '.join(part(request, task) for task in form.tasks))}; {verdict}"


def _short_in_all(request: Request, kind: str, needed: int, had: int) -> str:
    return f"needs {quantity(request, kind, needed)}, but the cluster has {quantity(request, kind, had)}"


def _least_below(want: Want) -> list[tuple[str, int]]:
    return [
        *want.content.items(),
        *((task.want.type, task.want.count) for task in want.tasks if task.want.shareable),
    ]


def _too_large(search: ClusterSearch, want: Want) -> Iterator[str]:
    request = search.request
    for kind, amount in _least_below(want if want.kind is Kind.VERTEX or not want.inner else want.inner):
        if (most := max(_rooms(search, want, kind), default=0)) < amount:
            needed, had = quantity(request, kind, amount), quantity(request, kind, most)
            yield f"needs {needed} in one {show(want.type)}, but none has more than {had}"


def _rooms(search: ClusterSearch, want: Want, kind: str) -> Iterator[int]:
    """How much of a type there is in each place that a want could have."""
    for tree, nodes in search.graph.insides.items():
        if nodes & search.request.allowed:
            vertices = tree.of_type.get(want.type, 0) if want.kind is Kind.VERTEX else 1 << ROOT
            for vertex in idset.ids(vertices):
                search.budget.spend(0.25)
                yield Use(tree).room(kind, tree.below(vertex))
    for vertex in idset.ids(search.tree.of_type.get(want.type, 0)):
        search.budget.spend(0.5)
        yield search.room(kind, vertex, NOTHING_CHOSEN)


def _too_many(search: ClusterSearch, task: Task) -> Iterator[str]:
    want = task.want
    most = largest(
        0, task.total, lambda total: search.solve([Task(want, total, task.groups)], NOTHING_CHOSEN)
    )
    if most < task.total:
        request = search.request
        if want.kind is Kind.POOL:
            yield _short_in_all(request, want.type, task.total, most)
        else:
            yield f"needs {show(part(request, task))}, but the cluster has room for {most}"


def part(request: Request, task: Task) -> str:
    if task.want.kind is Kind.POOL:
        return quantity(request, task.want.type, task.total)
    return f"{task.total} of {_shape(request, task.want)}"


def _shape(request: Request, want: Want, count: int = 1) -> str:
    """A want in the language of shapes (RFC 46)."""
    if want.kind is Kind.POOL:
        return f"{want.type}={number(request, want.type, count)}{{unit:{request.units[want.type]}}}"
    text = "slot" if want.kind is Kind.SEAT or want.kind is Kind.GROUP else want.type
    if count > 1:
        text += f"={count}"
    if want.ids is not None:
        text += "{id:" + next(key[1] for key, ids in request.ids.items() if ids == want.ids) + "}"
    children = want.inner.children if want.inner and want.kind is not Kind.VERTEX else want.children
    below = [_shape(request, child, child.count) for child in children]
    return text + (f"/[{';'.join(below)}]" if len(below) > 1 else f"/{below[0]}" if below else "")


def quantity(request: Request, kind: str, amount: int) -> str:
    if unit := request.units.get(kind):
        return f"{number(request, kind, amount)} {show(unit)} of {show(kind)}"
    return f"{amount} {noun(kind, amount)}"


def noun(kind: str, amount: int) -> str:
    plural = amount != 1 and kind in ("node", "core", "gpu", "socket", "rack")
    return show(kind) + "s" * plural


def number(request: Request, kind: str, amount: int) -> str:
    whole, rest = divmod(amount, scale := measure(request.units.get(kind, ""))[1])
    return f"{Context(len(str(whole)) + 2, ROUND_DOWN).divide(amount, scale):f}" if rest else str(whole)
