"""Reads the containment tree of a graph in the JSON Graph Format, as Fluxion writes it (RFC 40)."""

from collections import defaultdict
from itertools import groupby
from typing import Annotated, Any, Final

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from pureflux.formats import idset
from pureflux.formats.errors import FormatError
from pureflux.graph import description
from pureflux.graph.description import Description, Vertex

#: Fluxion runs brokers on storage nodes too.
_NODE_TYPES: Final = ("node", "storage_node")
_CONTAINMENT: Final = "containment"


class _Pool(Struct):
    type: str
    basename: str | None = None
    name: str | None = None
    id: int = -1
    rank: int = -1
    size: Annotated[int, Meta(ge=1)] = 1
    unit: str = ""
    properties: dict[str, Any] | list[str] = {}
    paths: dict[str, str] | None = None


class _Vertex(Struct):
    id: str | int
    metadata: _Pool


class _Relation(Struct):
    subsystem: str = _CONTAINMENT
    relationship: str = "contains"
    #: The older form, which maps subsystems to relationships.
    name: dict[str, str] | None = None

    def contains(self) -> bool:
        relations = {self.subsystem: self.relationship} if self.name is None else self.name
        return relations.get(_CONTAINMENT, "in") != "in"


class _Edge(Struct):
    source: str | int
    target: str | int
    metadata: _Relation | None = None


class _Graph(Struct):
    nodes: list[_Vertex]
    edges: list[_Edge] = []


class Host(Struct, frozen=True):
    name: str
    #: Negative if the graph gives none.
    rank: int
    properties: tuple[str, ...]


def read(graph: object) -> tuple[Description, list[Host]]:
    """Describe a JGF `graph` object, and list its nodes depth first."""
    try:
        reader = _Reader(msgspec.convert(graph, _Graph))
    except msgspec.ValidationError as error:
        raise FormatError(f"not a JGF graph: {error}") from None
    tree = reader.tree()
    result = description.describe(tree, [host.name for host in reader.hosts])
    description.check(result)
    return result, reader.hosts


class _Reader:
    def __init__(self, graph: _Graph) -> None:
        self.hosts: list[Host] = []
        self._pools = {str(vertex.id): vertex.metadata for vertex in graph.nodes}
        if len(self._pools) < len(graph.nodes):
            raise FormatError("two vertices of the JGF graph have the same id")
        self._pooled = {pool.type for pool in self._pools.values() if pool.unit or pool.size > 1}
        self._children: defaultdict[str, list[str]] = defaultdict(list)
        self._parent: dict[str, str] = {}
        self._visited: set[str] = set()
        for edge in graph.edges:
            source, target = str(edge.source), str(edge.target)
            if source not in self._pools or target not in self._pools:
                raise FormatError(
                    f"the JGF edge from {source!r} to {target!r} names a vertex that is missing"
                )
            if edge.metadata is None or edge.metadata.contains():
                if target in self._parent:
                    raise FormatError(f"JGF vertex {target!r} is contained twice; containment must be a tree")
                self._parent[target] = source
                self._children[source].append(target)

    def tree(self) -> list[Vertex]:
        roots = [
            key
            for key, pool in self._pools.items()
            if key not in self._parent
            and (key in self._children or not pool.paths or _CONTAINMENT in pool.paths)
        ]
        tree = [self._convert(root, 1, keep_ids=False) for root in roots]
        if stranded := self._parent.keys() - self._visited:
            raise FormatError(
                f"JGF vertex {min(stranded)!r} is on or below a cycle; containment must be a tree"
            )
        return tree

    def _convert(self, key: str, depth: int, *, keep_ids: bool) -> Vertex:
        if depth > description.MAX_DEPTH:
            raise FormatError(f"the JGF graph is nested more than {description.MAX_DEPTH} deep")
        self._visited.add(key)
        pool = self._pools[key]
        kind = "node" if pool.type in _NODE_TYPES else pool.type
        if kind == "node":
            name = pool.name or (pool.basename or kind) + str(len(self.hosts) if pool.id < 0 else pool.id)
            self.hosts.append(Host(name, pool.rank, tuple(pool.properties)))
            keep_ids = self._has_own_numbering(key)
        children: list[Vertex] = []
        for child_type, group in groupby(self._below(key), lambda child: self._pools[child].type):
            keys = list(group)
            converted = [self._convert(child, depth + 1, keep_ids=keep_ids) for child in keys]
            if (
                keep_ids
                and child_type in ("core", "gpu")
                and not any(vertex.children for vertex in converted)
            ):
                ids = idset.from_ids(self._pools[child].id for child in keys)
                converted = [Vertex(child_type, len(keys), ids=idset.encode(ids))]
            elif keep_ids and child_type in ("core", "gpu"):
                numbers = (str(self._pools[child].id) for child in keys)
                converted = [replace(vertex, ids=next(numbers)) for vertex in converted]
            children.extend(converted)
        size = pool.size if pool.type in self._pooled else None
        return Vertex(kind, children=description.merged(children), size=size, unit=pool.unit)

    def _below(self, key: str) -> list[str]:
        return self._children.get(key, [])

    def _has_own_numbering(self, node: str) -> bool:
        """Whether a node's cores and GPUs all have ids, which do not just count up."""
        found: dict[str, list[int]] = {"core": [], "gpu": []}
        pending = [node]
        while pending:
            key = pending.pop()
            found.get(self._pools[key].type, []).append(self._pools[key].id)
            pending.extend(reversed(self._below(key)))
        if any(not 0 <= number < 1 << 20 for ids in found.values() for number in ids):
            return False
        return any(ids != list(range(len(ids))) for ids in found.values())
