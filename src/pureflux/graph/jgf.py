"""Describes a graph in the JSON Graph Format, as Fluxion writes it (RFC 40), for the matcher."""

from collections import defaultdict
from itertools import groupby

from msgspec import Struct
from msgspec.structs import replace

from pureflux.formats import idset
from pureflux.formats.errors import FormatError
from pureflux.graph import description
from pureflux.graph.description import Channel, Description, Vertex
from pureflux.graph.flows import flows
from pureflux.graph.pools import CONTAINMENT, Pool, ResourceGraph


class Host(Struct, frozen=True):
    name: str
    pool: Pool


def read(graph: ResourceGraph) -> tuple[Description, list[Host]]:
    """Describe a graph, and list its nodes depth first."""
    reader = _Reader(graph)
    described = description.describe(reader.tree(), [host.name for host in reader.hosts])
    described = replace(described, channels=reader.channels())
    description.check(described)
    return described, reader.hosts


class _Reader:
    def __init__(self, graph: ResourceGraph) -> None:
        self.hosts: list[Host] = []
        self._roots = graph.roots
        self._contained = {*graph.roots}
        for pool in graph:
            if len(parents := pool.parents()) > 1:
                raise FormatError(f"JGF vertex {pool.key!r} is contained twice; containment must be a tree")
            if parents:
                self._contained.add(pool)
        self._pooled = {pool.type for pool in self._contained if pool.is_quantity}
        #: The nodes at or below each vertex that has been converted, as a set of places in `hosts`.
        self._contents: dict[Pool, int] = {}
        others = (edge for pool in graph for edge in pool.edges() if edge.subsystem != CONTAINMENT)
        self._limits = [(flow, list(flow.capacities(self._contained))) for flow in flows(others)]
        self._own_limits: defaultdict[Pool, list[Vertex]] = defaultdict(list)
        for _, limits in self._limits:
            for vertex, kind, pools in limits:
                if vertex.is_node:
                    size, unit = _total(pools)
                    self._own_limits[vertex].append(Vertex(kind, size=size, unit=unit))

    def tree(self) -> list[Vertex]:
        tree = [self._convert(root, 1, keep_ids=False) for root in self._roots]
        if stranded := self._contained - self._contents.keys():
            key = min(pool.key for pool in stranded)
            raise FormatError(f"JGF vertex {key!r} is on or below a cycle; containment must be a tree")
        return tree

    def channels(self) -> tuple[Channel, ...]:
        found = []
        for flow, limits in self._limits:
            served = flow.served(self._contents) if limits else {}
            found += [
                Channel(kind, vertex.name, idset.encode(served[vertex]), *_total(pools))
                for vertex, kind, pools in limits
                if served[vertex] and not vertex.is_node
            ]
        return tuple(found)

    def _convert(self, pool: Pool, depth: int, *, keep_ids: bool) -> Vertex:
        if depth > description.MAX_DEPTH:
            raise FormatError(f"the JGF graph is nested more than {description.MAX_DEPTH} deep")
        first = len(self.hosts)
        kind = "node" if pool.is_node else pool.type
        if pool.is_node:
            named = pool.data.get("name") or pool.id is not None
            self.hosts.append(Host(pool.name if named else f"{pool.basename}{first}", pool))
            keep_ids = _has_own_numbering(pool)
        children: list[Vertex] = []
        for child_type, group in groupby(pool.children(), lambda child: child.type):
            pools = list(group)
            converted = [self._convert(child, depth + 1, keep_ids=keep_ids) for child in pools]
            if keep_ids and child_type in ("core", "gpu"):
                ids = [child.id or 0 for child in pools]
                if any(vertex.children for vertex in converted):
                    converted = [replace(each, ids=str(id)) for each, id in zip(converted, ids, strict=True)]
                else:
                    converted = [Vertex(child_type, len(pools), ids=idset.encode(idset.from_ids(ids)))]
            children.extend(converted)
        children += self._own_limits.get(pool, ())
        self._contents[pool] = ((1 << len(self.hosts) - first) - 1) << first
        size = pool.size if pool.type in self._pooled else None
        return Vertex(kind, children=description.merged(children), size=size, unit=pool.unit)


def _total(pools: list[Pool]) -> tuple[int, str]:
    unit = pools[0].unit
    measures = [description.measure(pool.unit) for pool in pools]
    if any(measured != measures[0][0] for measured, _ in measures):
        raise FormatError(f"the pools beside JGF vertex {pools[0].key!r} differ in their units; use one unit")
    return description.exactly(
        sum(p.size * scale for p, (_, scale) in zip(pools, measures, strict=True)), unit
    )


def _has_own_numbering(node: Pool) -> bool:
    """Whether a node's cores and GPUs all have ids, which do not just count up."""
    found: dict[str, list[int | None]] = {"core": [], "gpu": []}
    pending = [node]
    while pending:
        pool = pending.pop()
        found.get(pool.type, []).append(pool.id)
        pending.extend(reversed(pool.children()))
    if any(number is None or number >= 1 << 20 for ids in found.values() for number in ids):
        return False
    return any(ids != list(range(len(ids))) for ids in found.values())
