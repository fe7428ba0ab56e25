"""The stored form of a resource graph, which an instance's R carries under `scheduling.graph`.

docs/matching.md describes the format.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Annotated, Any, Final

import msgspec
from msgspec import Meta, Struct, field
from msgspec.structs import replace

from pureflux.formats import hostlist, idset, size, slotmap
from pureflux.formats.errors import FormatError
from pureflux.graph.channels import PREFIX

MAX_NODES: Final = 131_072
MAX_INSIDE_A_NODE: Final = 16_384
MAX_OUTSIDE_NODES: Final = 32_768
MAX_DEPTH: Final = 32
MAX_POOL_SIZE: Final = 2**63 - 1
#: How many units lie above a node, summed over all nodes.
MAX_CHANNEL_LINKS: Final = 1 << 20

_WATTS: Final = {"w": 1, "kw": 10**3, "mw": 10**6, "gw": 10**9}
_SMALLER_UNITS: Final = {"bytes": ("GB", "MB", "KB", "B"), "bytes/s": ("MB/s", "B/s"), "watts": ("kW", "W")}


class Vertex(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """`count` equal vertices, side by side."""

    type: str
    count: Annotated[int, Meta(ge=1)] = 1
    children: tuple["Vertex", ...] = field(name="with", default=())
    #: Only a pool has a size.
    size: Annotated[int, Meta(ge=1)] | None = None
    unit: str = ""
    #: For cores and GPUs, if they do not just count up, depth first.
    ids: str | None = None
    #: For a stored node, the index of what it contains in `Description.kinds`.
    kind: Annotated[int, Meta(ge=0)] | None = None


class Channel(Struct, frozen=True, omit_defaults=True):
    """A unit that carries at most `size` of a type to some nodes together."""

    type: str
    name: str
    #: An idset of places among the tree's nodes, depth first.
    nodes: str
    size: Annotated[int, Meta(ge=1)]
    unit: str = ""


class Description(Struct, frozen=True, omit_defaults=True):
    #: A hostlist of the tree's nodes, depth first.
    hosts: str
    tree: tuple[Vertex, ...]
    kinds: tuple[tuple[Vertex, ...], ...]
    channels: tuple[Channel, ...] = ()
    #: The JGF document that all this was read from, deflated and in base64.
    source: str = ""


def describe(tree: Sequence[Vertex], hosts: Sequence[str]) -> Description:
    """Describe a tree whose nodes have their content as children, so that equal nodes share it."""
    kinds: dict[tuple[Vertex, ...], int] = {}

    def share(vertex: Vertex) -> Vertex:
        if vertex.type == "node":
            return Vertex("node", vertex.count, kind=kinds.setdefault(vertex.children, len(kinds)))
        return replace(vertex, children=merged(map(share, vertex.children)))

    shared = merged(map(share, tree))
    return Description(hostlist.compress(hosts), shared, tuple(kinds))


def merged(siblings: Iterable[Vertex]) -> tuple[Vertex, ...]:
    """The same vertices, with equal neighbours counted together."""
    result: list[Vertex] = []
    for vertex in siblings:
        if result and vertex.ids is None and replace(result[-1], count=vertex.count) == vertex:
            result[-1] = replace(vertex, count=result[-1].count + vertex.count)
        else:
            result.append(vertex)
    return tuple(result)


def walk(tree: Iterable[Vertex], times: int = 1, depth: int = 1) -> Iterator[tuple[Vertex, int]]:
    """Each entry of a tree, with the number of vertices that it stands for in all."""
    for vertex in tree:
        if depth > MAX_DEPTH:
            raise FormatError(f"the resource graph is nested more than {MAX_DEPTH} deep")
        yield vertex, times * vertex.count
        yield from walk(vertex.children, times * vertex.count, depth + 1)


def measure(unit: str) -> tuple[str, int]:
    """What a unit measures, and how many of the smallest such units it is."""
    folded = unit.casefold()
    if folded in _WATTS:
        return "watts", _WATTS[folded]
    amount = unit[:-2] if folded.endswith("/s") else unit
    nbytes = size.unit_bytes(amount) if amount else None
    return (folded, 1) if nbytes is None else ("bytes" + folded[len(amount) :], nbytes)


def exactly(amount: int, unit: str) -> tuple[int, str]:
    """An amount of the smallest unit as a size in this one, unless only a smaller one is exact."""
    for each in (unit, *_SMALLER_UNITS.get(measure(unit)[0], ())):
        scale = measure(each)[1]
        if amount % scale == 0:
            break
    return amount // scale, each


def numbered_ids(content: Sequence[Vertex], kind: str) -> int:
    """The ids of a node's cores, or of its GPUs."""
    counted = given = 0
    for vertex, instances in walk(content):
        if vertex.type == kind and vertex.ids is None:
            counted += instances
        elif vertex.type == kind and vertex.ids is not None:
            ids = idset.decode(vertex.ids)
            if ids & given or ids.bit_count() != instances or instances != vertex.count:
                raise FormatError(f"the {kind} ids of a node must name each {kind} once")
            given |= ids
    if counted and given:
        raise FormatError(f"either every {kind} of a node has an id, or none has")
    return given | (1 << counted) - 1


def check_size(tree: Sequence[Vertex], kinds: Iterable[Sequence[Vertex]]) -> int:
    """Refuse a graph that is past the limits, and return how many nodes it has."""
    totals: Counter[bool] = Counter()
    for vertex, instances in walk(tree):
        totals[vertex.type == "node"] += instances
    if not totals[True]:
        raise FormatError("a cluster needs at least one node, as in node=2/core=4")
    if totals[True] > MAX_NODES:
        raise FormatError(f"the cluster has {totals[True]} nodes; the limit is {MAX_NODES}")
    hint = "give a plentiful resource a unit, which makes it one pool"
    if totals[False] > MAX_OUTSIDE_NODES:
        raise FormatError(
            f"{totals[False]} vertices lie outside nodes; the limit is {MAX_OUTSIDE_NODES}: {hint}"
        )
    for content in kinds:
        if (inside := sum(instances for _, instances in walk(content))) > MAX_INSIDE_A_NODE:
            raise FormatError(f"a node has {inside} vertices; the limit is {MAX_INSIDE_A_NODE}: {hint}")
    return totals[True]


def check(description: Description) -> None:
    nnodes = check_size(description.tree, description.kinds)
    if (nhosts := hostlist.count(description.hosts)) != nnodes:
        raise FormatError(f"the cluster has {nnodes} nodes but {nhosts} host names")
    outside = [vertex for vertex, _ in walk(description.tree)]
    inside = [vertex for content in description.kinds for vertex, _ in walk(content)]
    for vertex in outside:
        if vertex.type in ("core", "gpu"):
            raise FormatError(f"a {vertex.type} must be inside a node")
        if vertex.type == "node" and (vertex.kind is None or vertex.kind >= len(description.kinds)):
            raise FormatError("a node's kind must be an index into kinds")
    if any(vertex.type == "node" for vertex in inside):
        raise FormatError("a node cannot be inside a node")
    for content in description.kinds:
        numbered_ids(content, "core")
        numbered_ids(content, "gpu")
    units: dict[str, str | None] = {}
    carried = [Vertex(each.type, size=each.size, unit=each.unit) for each in description.channels]
    _check_channels(description.channels, nnodes)
    for vertex in outside + inside + carried:
        _check_vertex(vertex)
        unit = None if vertex.size is None else vertex.unit
        first = units.setdefault(vertex.type, unit)
        if (first is None) != (unit is None):
            raise FormatError(f"{vertex.type} is a pool in one place but not in another; give each a unit")
        if measure(first or "")[0] != measure(unit or "")[0]:
            raise FormatError(f"{vertex.type} is counted both in {first!r} and in {unit!r}; use one unit")


def _check_channels(channels: Sequence[Channel], nnodes: int) -> None:
    if len(channels) > MAX_OUTSIDE_NODES:
        raise FormatError(f"the channels have {len(channels)} units; the limit is {MAX_OUTSIDE_NODES}")
    links = 0
    for channel in channels:
        runs = idset.decode_ranges(channel.nodes)
        if runs and runs[-1].stop > nnodes:
            raise FormatError(f"the channel {channel.name!r} serves a node that the graph does not have")
        links += sum(map(len, runs))
    if links > MAX_CHANNEL_LINKS:
        raise FormatError(f"the nodes' paths have {links} units in all; the limit is {MAX_CHANNEL_LINKS}")


def _check_vertex(vertex: Vertex) -> None:
    if vertex.type == "slot":
        raise FormatError("a cluster has no slots; they belong in a job's request")
    if vertex.type.startswith(PREFIX):
        raise FormatError(f"types that start with {PREFIX!r} are reserved; rename {vertex.type!r}")
    if vertex.size is not None and vertex.type in ("node", "core", "gpu"):
        raise FormatError(f"a {vertex.type} cannot be a pool; remove its unit")
    if vertex.size is not None and vertex.size > MAX_POOL_SIZE:
        raise FormatError(f"a pool of {vertex.type} is larger than {MAX_POOL_SIZE}; use a larger unit")
    if vertex.children and vertex.size is not None:
        raise FormatError(
            f"{vertex.type} has a unit, so it is a pool, and nothing can be below it but the nodes it serves"
        )
    if vertex.children and vertex.type == "node":
        raise FormatError("a stored node has a kind instead of children")
    if vertex.ids is not None and vertex.type not in ("core", "gpu"):
        raise FormatError(f"only cores and GPUs list their ids, not {vertex.type}")


def to_scheduling(description: Description) -> dict[str, Any] | None:
    """R's `scheduling` key for an instance, or None if `R_lite` says it all."""
    inside = (vertex for content in description.kinds for vertex, _ in walk(content))
    plain = all(vertex.type in ("node", "core", "gpu") for vertex in (*description.tree, *inside))
    if plain and not description.channels and not description.source:
        return None
    graph = msgspec.json.decode(msgspec.json.encode(description))
    return {"writer": slotmap.WRITER, "version": slotmap.VERSION, "graph": graph}


def decode(graph: object) -> Description:
    try:
        description = msgspec.convert(graph, Description)
    except msgspec.ValidationError as error:
        raise FormatError(f"scheduling.graph in R: {error}") from None
    check(description)
    return description
