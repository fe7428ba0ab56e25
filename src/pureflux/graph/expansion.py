"""Turns the matcher's compact graph into pools and edges, for walkers and for JGF."""

import functools
import itertools
from collections import defaultdict
from typing import Any

from pureflux.formats import idset
from pureflux.graph import channels, cluster, description, jgf
from pureflux.graph.model import Graph
from pureflux.graph.pools import CONTAINMENT, Pool, ResourceGraph
from pureflux.graph.tree import ROOT, Tree
from pureflux.graph.walker import walk


class Expansion:
    """The graph as its JGF file had it, if it came from one and has not been cut down or added to."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        #: The pool of each rank.
        self.nodes: dict[int, Pool] = {}
        self._document = cluster.source_of(graph.resources) or {}
        if not (self._document and self._read()):
            self._document = {}
            self._generate()
        self._properties: dict[str, int] | None = None
        self._up = graph.ranks
        self.update(graph.ranks)

    def to_document(self) -> dict[str, Any]:
        return self._document | {"graph": self.pools.to_jgf()}

    def update(self, up: int) -> None:
        """Bring the states and the properties of the nodes up to date."""
        for rank in idset.ids((up ^ self._up) & self._graph.ranks):
            self.nodes[rank].state = "up" if up >> rank & 1 else "down"
        self._up = up
        if self._properties == self._graph.properties:
            return
        self._properties = dict(self._graph.properties)
        names: defaultdict[int, list[str]] = defaultdict(list)
        for name, ranks in self._properties.items():
            for rank in idset.ids(ranks):
                names[rank].append(name)
        for rank, node in self.nodes.items():
            if (had := node.properties).keys() != set(names[rank]):
                node.data["properties"] = {name: had.get(name, "") for name in names[rank]}

    def _read(self) -> bool:
        self.pools = ResourceGraph(self._document["graph"])
        described, hosts = jgf.read(self.pools)
        ranks = self._graph.ranks_in(described)
        known = [rank for rank in ranks if rank is not None]
        had = {rank: (cores, gpus) for rank, _, cores, gpus in self._graph.resources.nodes()}
        if len(known) < len(ranks) or had != dict(zip(known, cluster.numbered(described), strict=True)):
            return False
        for rank, host in zip(known, hosts, strict=True):
            self.nodes[rank] = host.pool
            if host.pool.rank not in (None, rank):
                for pool in walk(host.pool, evaluate=lambda pool: pool.rank):
                    pool.data["rank"] = rank
        return True

    def _generate(self) -> None:
        graph = self._graph
        self.pools = ResourceGraph()
        outside = graph.outside
        tops = [vertex for vertex, parent in outside.parent.items() if parent == ROOT]
        tops = [vertex for vertex in tops if not outside.type_of[vertex].startswith(channels.PREFIX)]
        has_root = len(tops) == 1 and outside.type_of[tops[0]] == "cluster" and ROOT not in graph.nodes_in
        made = self._fill(outside, None if has_root else self._add(None, "cluster", 0))
        tree_of = {rank: tree for tree, ranks in graph.insides.items() for rank in idset.ids(ranks)}
        for rank, host in graph.hosts.items():
            grow = functools.partial(self._fill, tree_of[rank])
            self.nodes[rank] = self._add(made[graph.holder[rank]], "node", rank, grow, name=host, rank=rank)
        self._generate_channels()

    def _generate_channels(self) -> None:
        graph = self._graph
        supplies: list[Pool] = []
        for unit in graph.channels.units:
            size, measured_in = description.exactly(unit.size, graph.units[unit.type])
            data = _data(unit.type, len(supplies), name=unit.name, size=size, unit=measured_in)
            supplies.append(self._numbered(self.pools.add(data)))
        pool_of = dict(zip(graph.channels.units, supplies, strict=True))
        edges: dict[tuple[Pool, Pool, str], None] = {}
        for path, nodes in graph.channels.paths(graph.ranks):
            for kind in dict.fromkeys(unit.type for unit in path):
                own = [pool_of[unit] for unit in path if unit.type == kind]
                if kind in graph.channels.nested:
                    edges |= {(upper, lower, kind): None for upper, lower in itertools.pairwise(own)}
                    own = own[-1:]
                edges |= {(pool, self.nodes[rank], kind): None for pool in own for rank in idset.ids(nodes)}
        for source, target, kind in edges:
            self.pools.connect(source, target, kind, "supplies_to")

    def _fill(self, tree: Tree, top: Pool | None) -> dict[int, Pool]:
        made = {ROOT: top} if top else {}
        implied = self._graph.implied.get(tree, 0)
        for vertex in tree.vertices:
            kind = tree.type_of[vertex]
            if kind.startswith(channels.PREFIX) or implied >> vertex & 1:
                continue
            size, unit = 1, ""
            if kind in tree.pools:
                size, unit = description.exactly(tree.pools[kind][vertex], self._graph.units[kind])
            parent = made.get(tree.parent[vertex])
            made[vertex] = self._add(parent, kind, vertex - tree.offset[kind], size=size, unit=unit)
        return made

    def _add(self, parent: Pool | None, kind: str, id: int, grow: Any = None, **more: object) -> Pool:
        data = _data(kind, id, **{"rank": parent.data["rank"] if parent else -1, **more})
        data["paths"] = {CONTAINMENT: f"{parent.data['paths'][CONTAINMENT] if parent else ''}/{data['name']}"}
        pool = self._numbered(self.pools.add(data, grow))
        if parent:
            self.pools.connect(parent, pool, CONTAINMENT, "contains")
        else:
            self.pools.roots.append(pool)
        return pool

    def _numbered(self, pool: Pool) -> Pool:
        pool.data |= {"uniq_id": int(pool.key), "uuid": pool.uuid}
        return pool


def _data(kind: str, id: int, **more: object) -> dict[str, Any]:
    named = {"type": kind, "basename": kind, "name": f"{kind}{id}", "id": id}
    return {**named, "rank": -1, "properties": {}, "size": 1, "unit": "", **more}
