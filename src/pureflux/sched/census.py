"""Counts what there is of each type, and what is in use. A vertex is in use if anything below it is."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Final

from pureflux.formats import hostlist, idset
from pureflux.graph import channels
from pureflux.graph.description import measure
from pureflux.graph.model import Graph
from pureflux.graph.tree import ROOT, Tree
from pureflux.protocol.reports import Amount, Branch
from pureflux.sched.usage import Usage, Use

#: With more kinds of node than this side by side, they are drawn as one.
_MOST_KINDS: Final = 8

#: The types from a node down to a vertex.
_Path = tuple[str, ...]


def amounts(usage: Usage) -> list[Amount]:
    graph = usage.graph
    alike: defaultdict[tuple[str, int, int], int] = defaultdict(int)
    if graph.inside_types - {"core", "gpu"}:
        for use, nodes in usage.alike(graph.ranks):
            for kind, vertices in use.tree.of_type.items():
                if kind not in ("core", "gpu") and not vertices & graph.implied[use.tree]:
                    alike[kind, _total(use.tree, kind, vertices), _used(use, kind, vertices)] |= nodes
    found = [_amount(graph, *key, idset.encode(nodes)) for key, nodes in alike.items()]
    for kind, vertices in graph.outside.of_type.items():
        if kind != "cluster" and not kind.startswith(channels.PREFIX):
            used = _used_outside(usage, kind, vertices)
            found.append(_amount(graph, kind, _total(graph.outside, kind, vertices), used, None))
    on_nodes = {kind for kind, _, _ in alike}
    for kind, levels in _levels(graph, graph.ranks).items():
        name = channels.PREFIX + kind if kind in on_nodes else kind
        found.append(_amount(graph, name, *_carried(usage, levels[0]), None))
    return found


class Folding:
    """Draws the part of a graph that has some nodes. Siblings of one type and state become one branch."""

    def __init__(self, usage: Usage, up: int, ranks: int) -> None:
        self._usage = usage
        self._graph = graph = usage.graph
        self._up = up
        self._ranks = ranks
        self._children: defaultdict[int, list[int]] = defaultdict(list)
        for vertex in graph.outside.vertices:
            below = graph.nodes_below(vertex)
            if below & ranks or not (below or graph.outside.type_of[vertex].startswith(channels.PREFIX)):
                self._children[graph.outside.parent[vertex]].append(vertex)
        self._layouts = {
            tree: _layout(tree, graph.implied[tree]) for tree, nodes in graph.insides.items() if nodes & ranks
        }
        kinds: defaultdict[frozenset[tuple[_Path, int]], int] = defaultdict(int)
        for tree, layout in self._layouts.items():
            sizes = frozenset((path, _total(tree, path[-1], vertices)) for path, vertices in layout.items())
            kinds[sizes] |= graph.insides[tree]
        self._kinds = list(kinds.values())

    def root(self) -> Branch:
        busy = self._ranks & ~self._usage.idle
        children = self._below([ROOT])
        if [(child.type, child.total) for child in children] == [("cluster", 1)]:
            children = children[0].children
        for kind, levels in _levels(self._graph, self._ranks).items():
            below: list[Branch] = []
            for units in reversed(levels):
                names = ",".join(unit.name for unit in units)
                below = [self._branch(kind, *_carried(self._usage, units), below, names)]
            children += below
        return Branch("node", self._ranks.bit_count(), busy.bit_count(), children=children)

    def _below(self, parents: list[int]) -> list[Branch]:
        outside = self._graph.outside
        siblings: defaultdict[tuple[str, bool], list[int]] = defaultdict(list)
        nodes = 0
        for parent in parents:
            nodes |= self._graph.nodes_in.get(parent, 0) & self._ranks
            for vertex in self._children.get(parent, ()):
                siblings[outside.type_of[vertex], self._has_busy_nodes(vertex)].append(vertex)
        branches = [self._nodes(members) for members in self._alike(nodes)]
        for (kind, _), members in siblings.items():
            vertices = idset.from_ids(members)
            total, used = _total(outside, kind, vertices), _used_outside(self._usage, kind, vertices)
            names = "" if kind in outside.pools else idset.encode(outside.ids(kind, vertices))
            branches.append(self._branch(kind, total, used, self._below(members), names))
        return branches

    def _has_busy_nodes(self, vertex: int) -> bool:
        return bool(self._graph.nodes_below(vertex) & ~self._usage.idle)

    def _alike(self, nodes: int) -> list[int]:
        """Divide nodes by their kind, by being up, and by being idle, in use or without a free core."""
        if not nodes:
            return []
        usage = self._usage
        kinds = list(itertools.islice((kind for kind in self._kinds if kind & nodes), _MOST_KINDS + 1))
        roomy = usage.room["core"].at_least(1, nodes) if "core" in usage.room else nodes
        states = (usage.idle, ~usage.idle & roomy, ~usage.idle & ~roomy)
        divisions = itertools.product(
            kinds if len(kinds) <= _MOST_KINDS else [nodes], (self._up, ~self._up), states
        )
        parts = (nodes & kind & presence & state for kind, presence, state in divisions)
        return sorted(filter(None, parts), key=lambda part: part & -part)

    def _nodes(self, nodes: int) -> Branch:
        totals: Counter[_Path] = Counter()
        used: Counter[_Path] = Counter()
        for use, members in self._usage.alike(nodes):
            times = members.bit_count()
            for path, vertices in self._layouts[use.tree].items():
                totals[path] += times * _total(use.tree, path[-1], vertices)
                used[path] += times * _used(use, path[-1], vertices)

        def below(parent: _Path) -> list[Branch]:
            paths = (path for path in totals if path[:-1] == parent)
            return [self._branch(path[-1], totals[path], used[path], below(path)) for path in paths]

        busy = (nodes & ~self._usage.idle).bit_count()
        hosts = hostlist.compress(self._graph.hosts[rank] for rank in idset.ids(nodes))
        return Branch("node", nodes.bit_count(), busy, None, hosts, not nodes & self._up, below(()))

    def _branch(self, kind: str, total: int, used: int, children: list[Branch], names: str = "") -> Branch:
        amount = _amount(self._graph, kind, total, used, None)
        return Branch(kind, amount.total, amount.used, self._graph.units.get(kind), names, children=children)


def _levels(graph: Graph, ranks: int) -> dict[str, list[list[channels.Unit]]]:
    """For each channelled type, the units that serve some nodes, by their distance from the supply."""
    depths: dict[channels.Unit, int] = {}
    for path, _ in graph.channels.paths(ranks):
        passed: Counter[str] = Counter()
        for unit in path:
            depths[unit] = max(depths.get(unit, 0), passed[unit.type])
            passed[unit.type] += 1
    levels: defaultdict[str, defaultdict[int, list[channels.Unit]]] = defaultdict(lambda: defaultdict(list))
    for unit, depth in depths.items():
        levels[unit.type][depth].append(unit)
    return {kind: [own[depth] for depth in sorted(own)] for kind, own in levels.items()}


def _carried(usage: Usage, units: list[channels.Unit]) -> tuple[int, int]:
    """What some units of one type can carry, and what they do."""
    total = sum(unit.size for unit in units)
    vertices = idset.from_ids(unit.vertex for unit in units)
    return total, total - usage.outside.room(channels.PREFIX + units[0].type, vertices)


def _layout(tree: Tree, implied: int) -> dict[_Path, int]:
    paths: dict[int, _Path] = {ROOT: ()}
    layout: defaultdict[_Path, int] = defaultdict(int)
    for vertex in tree.vertices:
        paths[vertex] = (*paths[tree.parent[vertex]], tree.type_of[vertex])
        if not implied >> vertex & 1:
            layout[paths[vertex]] |= 1 << vertex
    return layout


def _amount(graph: Graph, kind: str, total: int, used: int, ranks: str | None) -> Amount:
    unit = graph.units.get(kind, "")
    scale = measure(unit)[1]
    return Amount(kind, total / scale, used / scale, unit, ranks)


def _total(tree: Tree, kind: str, vertices: int) -> int:
    if kind in tree.pools:
        return sum(tree.pools[kind][pool] for pool in idset.ids(vertices))
    return vertices.bit_count()


def _used(use: Use, kind: str, vertices: int) -> int:
    if kind in use.tree.pools:
        return _total(use.tree, kind, vertices) - use.room(kind, vertices)
    if kind in use.tree.container_types:
        return sum(_touched(use, idset.ids(vertices)))
    return (use.busy() & vertices).bit_count()


def _used_outside(usage: Usage, kind: str, vertices: int) -> int:
    graph = usage.graph
    if kind not in graph.types_above_nodes:
        return _used(usage.outside, kind, vertices)
    members, busy = list(idset.ids(vertices)), ~usage.idle
    return sum(
        touched or bool(graph.nodes_below(vertex) & busy)
        for vertex, touched in zip(members, _touched(usage.outside, members), strict=True)
    )


def _touched(use: Use, vertices: Iterable[int]) -> Iterator[bool]:
    busy = use.busy()
    return (bool(busy & use.tree.subtree(vertex)) for vertex in vertices)
