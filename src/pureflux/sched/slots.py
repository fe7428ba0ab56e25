"""Deals what a match found to the slots that asked for it, and writes that as a slot map."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping
from typing import Final, Generic, TypeVar

from msgspec import Struct

from pureflux.formats import idset, slotmap
from pureflux.graph.tree import ROOT
from pureflux.sched.budget import Budget
from pureflux.sched.errors import Refusal, Undecided
from pureflux.sched.match import Grant, Match
from pureflux.sched.search import Choice
from pureflux.sched.wants import Kind, Want

T = TypeVar("T")

_STEPS: Final = 50_000
_STEPS_PER_NODE: Final = 4

_Counts = tuple[tuple[str, int], ...]


class _Pieces(Struct, frozen=True):
    """The cores and GPUs of some instances on one node, which divide them evenly and in order."""

    count: int
    cores: int
    gpus: int
    vertex: int = ROOT

    def singly(self) -> Iterator["_Pieces"]:
        halves = (
            slotmap.split(ids, ids.bit_count() // self.count, self.count) for ids in (self.cores, self.gpus)
        )
        return (_Pieces(1, cores, gpus, self.vertex) for cores, gpus in zip(*halves, strict=True))

    def is_continued_by(self, other: "_Pieces") -> bool:
        return all(
            ours.bit_count() * other.count == theirs.bit_count() * self.count
            and (not theirs or theirs & -theirs > ours)
            for ours, theirs in ((self.cores, other.cores), (self.gpus, other.gpus))
        )


class _Part(Struct, frozen=True):
    rank: int
    cores: int
    gpus: int
    counts: Mapping[str, int]


def slot_map(match: Match, ranks: int) -> list[slotmap.Run]:
    """`ranks` are all the nodes of the match."""
    try:
        return _slot_map(match, ranks, Budget(_STEPS + _STEPS_PER_NODE * ranks.bit_count()))
    except Undecided:
        raise Refusal(
            f"the request fits, but its {match.form.slots} slots are too many to list one by one; "
            "ask for fewer, or give them only cores, GPUs and pools"
        ) from None


def _slot_map(match: Match, ranks: int, budget: Budget) -> list[slotmap.Run]:
    insides = [_Inside(grant, budget) for grant in match.grants]
    alike: defaultdict[tuple[Want, int, _Pieces], int] = defaultdict(int)
    on_one_node = [(slot, node) for slot in _outer_slots(match.form) if (node := _only_node(slot))]
    for grant, inside in zip(match.grants, insides, strict=True):
        outer = [(slot, inside.pieces_of(node)) for slot, node in on_one_node]
        for slot, pieces in (*outer, *inside.slots.items()):
            for position, piece in enumerate(_joined(pieces)):
                alike[slot, position, piece] |= grant.nodes
    runs = [
        slotmap.Run(
            slot.label or "",
            piece.count * nodes.bit_count(),
            [_share(nodeids(nodes, ranks), piece.cores, piece.gpus, slot.declared, piece.count)],
        )
        for (slot, _, piece), nodes in alike.items()
    ]
    if len(on_one_node) < len(_outer_slots(match.form)):
        runs += _Outside(match, insides, budget).runs(ranks)
    return runs


def nodeids(nodes: int, ranks: int) -> int:
    """Some ranks of a job, as indexes among all of its ranks."""
    if nodes == ranks:
        return (1 << ranks.bit_count()) - 1
    indexes = 0
    for run in idset.runs(nodes):
        index = ranks.bit_count() - (ranks >> run.start).bit_count()
        indexes |= ((1 << len(run)) - 1) << index
    return indexes


def _share(nodes: int, cores: int, gpus: int, counts: Mapping[str, int], slots: int = 1) -> slotmap.Share:
    implied = {"core": cores.bit_count() // slots, "gpu": gpus.bit_count() // slots}
    stated = {kind: count for kind, count in counts.items() if count != implied.get(kind)}
    return slotmap.Share(idset.encode(nodes), idset.encode(cores), idset.encode(gpus), stated)


def _outer_slots(want: Want) -> list[Want]:
    below = [slot for child in want.children if child.slots for slot in _outer_slots(child)]
    return [want, *below] if want.label is not None else below


def _only_node(slot: Want) -> Want | None:
    """The want for the one node that a slot lies on, if that is all it has of nodes."""
    on_nodes = [child for child in slot.children if child.on_nodes]
    if len(on_nodes) == 1 and on_nodes[0].kind in (Kind.NODE, Kind.SEAT) and on_nodes[0].count == 1:
        return on_nodes[0]
    return None


def _joined(pieces: Iterable[_Pieces]) -> list[_Pieces]:
    result: list[_Pieces] = []
    for piece in pieces:
        if result and (last := result[-1]).is_continued_by(piece):
            result[-1] = _Pieces(last.count + piece.count, last.cores | piece.cores, last.gpus | piece.gpus)
        else:
            result.append(_Pieces(piece.count, piece.cores, piece.gpus))
    return result


def _choices(last: Choice | None) -> Iterator[Choice]:
    while last:
        yield last
        last = last.earlier


class _Hand(Generic[T]):
    """The places that were chosen for a want in one scope, to be dealt to the instances of its parent."""

    def __init__(self, want: Want, places: list[T]) -> None:
        """Equal places must be neighbours. Dealing by turns then gives no parent the same place twice."""
        parents = max(len(places) // want.count, 1) if want.shareable else 1
        self._places = deque(place for turn in range(parents) for place in places[turn::parents])

    def take(self, count: int) -> list[T]:
        return [self._places.popleft() for _ in range(count)]


class _Inside:
    """The slots in each node of a grant."""

    def __init__(self, grant: Grant, budget: Budget) -> None:
        self.slots: defaultdict[Want, list[_Pieces]] = defaultdict(list)
        self._tree = grant.tree
        self._budget = budget
        self._pieces: dict[Want, list[_Pieces]] = {}
        if grant.fit is None:
            return
        self._leaves = dict(grant.fit.solution.leaves)
        self._chosen: defaultdict[tuple[Want, int], list[int]] = defaultdict(list)
        self._hands: dict[tuple[Want, int], _Hand[int]] = {}
        for choice in _choices(grant.fit.solution.partial.last):
            places = [
                vertex for _, vertices, each in choice.shares for vertex in list(idset.ids(vertices)) * each
            ]
            self._chosen[choice.task.want, choice.task.scope] += places
        totals: Counter[Want] = Counter()
        for task in grant.fit.load:
            totals[task.want] += task.total
        for want, total in totals.items():
            self._pieces[want] = sorted(self._deal(want, ROOT, total), key=lambda piece: piece.vertex)

    def pieces_of(self, outer: Want) -> list[_Pieces]:
        """What the instances of a want from outside the node have of it."""
        pieces = self._pieces.get(outer.inner, []) if outer.inner else []
        return [self.whole()] if pieces and outer.kind is Kind.NODE and outer.exclusive else pieces

    def whole(self) -> _Pieces:
        return self._piece(1, self._tree.everything)

    def _deal(self, want: Want, scope: int, instances: int) -> list[_Pieces]:
        self._budget.spend()
        if want.kind is Kind.POOL:
            return []
        if want.kind is Kind.LEAF:
            leaves = idset.lowest(self._leaves[want, scope], instances)
            self._leaves[want, scope] ^= leaves
            return [self._piece(instances, leaves)]
        if want.kind is Kind.VERTEX:
            if (want, scope) not in self._hands:
                self._hands[want, scope] = _Hand(want, sorted(self._chosen[want, scope]))
            return [
                self._fill(want, vertex, 1, self._tree.subtree(vertex) if want.exclusive else 1 << vertex)
                for vertex in self._hands[want, scope].take(instances)
            ]
        if all(child.counted for child in want.children):
            pieces = [self._fill(want, scope, instances)]
        else:
            pieces = [self._fill(want, scope, 1) for _ in range(instances)]
        if want.label is not None:
            self.slots[want] += pieces
        return pieces

    def _fill(self, want: Want, scope: int, instances: int, own: int = 0) -> _Pieces:
        cores, gpus = self._tree.ids("core", own), self._tree.ids("gpu", own)
        for child in want.children:
            for piece in self._deal(child, scope, child.count * instances):
                cores |= piece.cores
                gpus |= piece.gpus
        return _Pieces(instances, cores, gpus, scope)

    def _piece(self, instances: int, vertices: int) -> _Pieces:
        return _Pieces(instances, self._tree.ids("core", vertices), self._tree.ids("gpu", vertices))


class _Outside:
    """The slots that may span nodes. They are dealt one by one, and alike neighbours are then joined."""

    def __init__(self, match: Match, insides: list[_Inside], budget: Budget) -> None:
        self._graph = match.request.graph
        self._budget = budget
        self._inside = {
            rank: inside
            for grant, inside in zip(match.grants, insides, strict=True)
            for rank in idset.ids(grant.nodes)
        }
        self._chosen: defaultdict[tuple[Want, int], list[tuple[bool, int, int]]] = defaultdict(list)
        if match.choices is None:
            self._chosen[match.form.tasks[0].want, ROOT] = [
                (True, rank, grant.fit.load[0].total)
                for grant in match.grants
                if grant.fit
                for rank in idset.ids(grant.nodes)
            ]
        for choice in _choices(match.choices):
            self._chosen[choice.task.want, choice.task.scope] += [
                (bin.on_nodes, place, each)
                for bin, places, each in choice.shares
                for place in idset.ids(places)
            ]
        self._hands: dict[tuple[Want, int], _Hand[int | _Part]] = {}
        self._undealt: dict[tuple[Want, int], Iterator[_Pieces]] = {}
        self._spanning = {slot for slot in _outer_slots(match.form) if not _only_node(slot)}
        self._above = {
            want for want in match.form.walk() if not self._spanning.isdisjoint(_outer_slots(want))
        }
        self._slots: defaultdict[Want, list[list[_Part]]] = defaultdict(list)
        self._fill(match.form, ROOT, False)

    def runs(self, ranks: int) -> Iterator[slotmap.Run]:
        nodeid = {rank: index for index, rank in enumerate(idset.ids(ranks))}
        for slot, instances in self._slots.items():
            runs: list[tuple[int, dict[tuple[int, int, _Counts], list[int]]]] = []
            for parts in instances:
                shares: defaultdict[tuple[int, int, _Counts], list[int]] = defaultdict(list)
                for part in _by_node(slot, parts):
                    shares[part.cores, part.gpus, tuple(part.counts.items())].append(nodeid[part.rank])
                count, earlier = runs[-1] if runs else (0, {})
                if earlier.keys() == shares.keys() and all(
                    len(nodes) * count == len(earlier[key]) and nodes[0] > earlier[key][-1]
                    for key, nodes in shares.items()
                ):
                    for key, nodes in shares.items():
                        earlier[key] += nodes
                    runs[-1] = (count + 1, earlier)
                else:
                    runs.append((1, shares))
            for count, joined in runs:
                stored = [
                    _share(idset.from_ids(nodes), *key[:2], dict(key[2])) for key, nodes in joined.items()
                ]
                yield slotmap.Run(slot.label or "", count, stored)

    def _fill(self, want: Want, scope: int, in_slot: bool) -> list[_Part]:
        """The parts of one instance of a want."""
        self._budget.spend()
        in_slot = in_slot or want in self._spanning
        parts: list[_Part] = []
        for child in want.children:
            if not child.on_nodes or not (in_slot or child in self._above):
                continue
            if child.kind is Kind.GROUP:
                for _ in range(child.count):
                    parts += self._fill(child, scope, in_slot)
                continue
            for place in self._hand(child, scope).take(child.count):
                parts += [place] if isinstance(place, _Part) else self._fill(child, place, in_slot)
        if want.covers_nodes and not parts:
            wholes = (
                (rank, self._inside[rank].whole()) for rank in idset.ids(self._graph.nodes_below(scope))
            )
            parts = [_Part(rank, whole.cores, whole.gpus, {}) for rank, whole in wholes]
        if want in self._spanning:
            self._slots[want].append(parts)
        return parts

    def _hand(self, want: Want, scope: int) -> _Hand[int | _Part]:
        if (want, scope) not in self._hands:
            places: list[int | _Part] = []
            for on_nodes, place, each in sorted(self._chosen[want, scope]):
                self._budget.spend(each)
                places += self._parts(want, place, each) if on_nodes else [place] * each
            self._hands[want, scope] = _Hand(want, places)
        return self._hands[want, scope]

    def _parts(self, want: Want, rank: int, count: int) -> list[_Part]:
        assert want.inner is not None
        pieces = self._inside[rank].pieces_of(want)
        if want.kind is not Kind.NODE:
            singles = (single for piece in pieces for single in piece.singly())
            undealt = self._undealt.setdefault((want, rank), singles)
            pieces = [next(undealt) for _ in range(count)]
        return [_Part(rank, piece.cores, piece.gpus, want.inner.declared) for piece in pieces]


def _by_node(slot: Want, parts: list[_Part]) -> list[_Part]:
    """One part for each node. What the slot has outside nodes is counted on its first."""
    on_node: dict[int, _Part] = {}
    elsewhere = dict(slot.declared)
    for part in parts:
        for kind, count in part.counts.items():
            elsewhere[kind] -= count
        on_node[part.rank] = _sum(on_node[part.rank], part) if part.rank in on_node else part
    first = min(on_node)
    if rest := {kind: count for kind, count in elsewhere.items() if count}:
        on_node[first] = _sum(on_node[first], _Part(first, 0, 0, rest))
    return [on_node[rank] for rank in sorted(on_node)]


def _sum(one: _Part, other: _Part) -> _Part:
    counts = Counter(one.counts) + Counter(other.counts)
    return _Part(one.rank, one.cores | other.cores, one.gpus | other.gpus, counts)
