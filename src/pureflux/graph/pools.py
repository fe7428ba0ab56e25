"""A resource graph as RFC 4 has it: pools, and typed edges in subsystems.

Each is a view of its entry in the JSON Graph Format (RFC 40), so what we do not know of is kept too.
"""

import uuid
from collections.abc import Callable, Iterable, Iterator
from typing import Annotated, Any, Final, NamedTuple, cast

import msgspec
from msgspec import Meta, Struct

from pureflux.formats.errors import FormatError

CONTAINMENT: Final = "containment"

#: Fluxion runs brokers on storage nodes too.
_NODE_TYPES: Final = ("node", "storage_node")
_UPWARD: Final = ("in", "draws_from", "drawn", "flows_up")
_NAMESPACE: Final = uuid.UUID("6f1d3c52-7a0e-4b8c-9d14-52c3a1e07b69")


class _Data(Struct):
    type: str
    basename: str | None = None
    name: str | None = None
    id: int = -1
    rank: int = -1
    size: Annotated[int, Meta(ge=1)] = 1
    unit: str = ""
    properties: dict[str, Any] | list[str] = {}
    paths: dict[str, str] | None = None
    tags: dict[str, Any] | list[str] = {}
    state: str | None = None


class _Vertex(Struct):
    id: str | int
    metadata: _Data


class _Relation(Struct):
    subsystem: str = CONTAINMENT
    relationship: str = "contains"
    #: The older form, which maps subsystems to relationships.
    name: dict[str, str] | None = None


class _Edge(Struct):
    source: str | int
    target: str | int
    metadata: _Relation | None = None


class _Graph(Struct):
    nodes: list[_Vertex]
    edges: list[_Edge] = []


class Pool:
    """A vertex: one resource, or an amount of resources that cannot be told apart."""

    __slots__ = ("_edges", "_grow", "_inward", "data", "key")

    def __init__(self, key: str, data: dict[str, Any], grow: Callable[["Pool"], None] | None = None) -> None:
        #: Its `id` and its `metadata` in JGF.
        self.key = key
        self.data = data
        self._edges: list[Edge] = []
        self._inward: list[Edge] = []
        self._grow = grow

    def __repr__(self) -> str:
        return f"<Pool {self.name}>"

    @property
    def type(self) -> str:
        return cast(str, self.data["type"])

    @property
    def uuid(self) -> str:
        path = (self.data.get("paths") or {}).get(CONTAINMENT)
        return str(self.data.get("uuid") or uuid.uuid5(_NAMESPACE, path or f"{self.name}#{self.key}"))

    @property
    def basename(self) -> str:
        return self.data.get("basename") or self.type

    @property
    def name(self) -> str:
        return self.data.get("name") or self.basename + ("" if self.id is None else str(self.id))

    @property
    def id(self) -> int | None:
        return self._number("id")

    @property
    def rank(self) -> int | None:
        return self._number("rank")

    @property
    def properties(self) -> dict[str, Any]:
        return self._mapping("properties")

    @property
    def size(self) -> int:
        return cast(int, self.data.get("size", 1))

    @property
    def unit(self) -> str:
        return cast(str, self.data.get("unit", ""))

    @property
    def tags(self) -> dict[str, Any]:
        return self._mapping("tags")

    def tag(self, key: str, value: object = "") -> None:
        self.data["tags"] = self.tags | {key: value}

    def untag(self, key: str) -> None:
        self.data["tags"] = {name: value for name, value in self.tags.items() if name != key}

    @property
    def state(self) -> str:
        """Fluxion writes a `status` of 1 for down."""
        return self.data.get("state") or ("down" if self.data.get("status") == 1 else "up")

    @state.setter
    def state(self, state: str) -> None:
        if state != self.state:
            self.data["state"] = state

    @property
    def is_node(self) -> bool:
        return self.type in _NODE_TYPES

    @property
    def is_quantity(self) -> bool:
        return bool(self.unit) or self.size > 1

    def edges(self, subsystem: str | None = None) -> list["Edge"]:
        """The edges that start here."""
        if grow := self._grow:
            self._grow = None
            grow(self)
        return [edge for edge in self._edges if subsystem in (None, edge.subsystem)]

    def children(self, subsystem: str = CONTAINMENT) -> list["Pool"]:
        return [edge.target for edge in self.edges(subsystem) if not edge.is_upward]

    def parents(self, subsystem: str = CONTAINMENT) -> list["Pool"]:
        return [edge.source for edge in self._inward if edge.subsystem == subsystem and not edge.is_upward]

    def connect(self, target: "Pool", subsystem: str, relationship: str) -> "Edge":
        edge = Edge(self, target, subsystem, relationship)
        self._edges.append(edge)
        target._inward.append(edge)
        return edge

    def _number(self, key: str) -> int | None:
        number: int = self.data.get(key, -1)
        return None if number < 0 else number

    def _mapping(self, key: str) -> dict[str, Any]:
        given = self.data.get(key, {})
        return dict(given) if isinstance(given, dict) else dict.fromkeys(given, "")


class Edge(NamedTuple):
    source: Pool
    target: Pool
    subsystem: str
    relationship: str

    @property
    def is_upward(self) -> bool:
        """Whether it is the opposite of an edge that leads down, as "in" is of "contains"."""
        return self.relationship.lower() in _UPWARD


class ResourceGraph:
    def __init__(self, graph: object = None) -> None:
        """`graph` is what a JGF document has under that key. Its vertices are not copied."""
        self._stored: dict[str, Any] = {"nodes": [], "edges": []} if graph is None else cast(Any, graph)
        try:
            checked = msgspec.convert(self._stored, _Graph)
        except msgspec.ValidationError as error:
            raise FormatError(f"not a JGF graph: {error}") from None
        entries = self._stored["nodes"]
        self._pools = {str(entry["id"]): Pool(str(entry["id"]), entry["metadata"]) for entry in entries}
        if len(self._pools) < len(entries):
            raise FormatError("two vertices of the JGF graph have the same id")
        #: The pools that nothing contains, but for those that are only in other subsystems.
        self.roots: list[Pool] = []
        self._added: list[Pool] = []
        self._connected: list[Edge] = []
        for edge in checked.edges:
            source, target = str(edge.source), str(edge.target)
            if source not in self._pools or target not in self._pools:
                raise FormatError(
                    f"the JGF edge from {source!r} to {target!r} names a vertex that is missing"
                )
            about = edge.metadata or _Relation()
            relations = {about.subsystem: about.relationship} if about.name is None else about.name
            for relation in relations.items():
                self._pools[source].connect(self._pools[target], *relation)
        self.roots += filter(_is_root, self._pools.values())

    def add(self, data: dict[str, Any], grow: Callable[[Pool], None] | None = None) -> Pool:
        """A new pool. `grow` adds what is below it, when that is first asked for."""
        number = len(self._pools)
        while str(number) in self._pools:
            number += 1
        pool = self._pools[str(number)] = Pool(str(number), data, grow)
        self._added.append(pool)
        return pool

    def connect(self, source: Pool, target: Pool, subsystem: str, relationship: str) -> None:
        self._connected.append(source.connect(target, subsystem, relationship))

    def __iter__(self) -> Iterator[Pool]:
        for pool in self._added:
            pool.edges()
        return iter(self._pools.values())

    def to_jgf(self, pools: Iterable[Pool] | None = None) -> dict[str, Any]:
        """The `graph` of a JGF document, with all the pools or just these, and the edges among them."""
        keys = {pool.key for pool in (self if pools is None else pools)}
        nodes = self._stored["nodes"] + [{"id": pool.key, "metadata": pool.data} for pool in self._added]
        edges = self._stored.get("edges", []) + [
            {
                "source": source.key,
                "target": target.key,
                "metadata": {"subsystem": subsystem, "relationship": relationship},
            }
            for source, target, subsystem, relationship in self._connected
        ]
        kept = {"nodes": [node for node in nodes if str(node["id"]) in keys]}
        if edges:
            kept["edges"] = [edge for edge in edges if {str(edge["source"]), str(edge["target"])} <= keys]
        return self._stored | kept


def _is_root(pool: Pool) -> bool:
    if pool.parents():
        return False
    if pool.children() or pool.is_node:
        return True
    paths = pool.data.get("paths")
    return CONTAINMENT in paths if paths else not (pool._edges or pool._inward)
