"""Makes an instance's R from a shape, or from an R or JGF document."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from pureflux.formats import idset, size, slotmap
from pureflux.formats.constraint import check_property_name
from pureflux.formats.errors import FormatError, shown
from pureflux.formats.resource_set import Group, ResourceSet
from pureflux.graph import description, jgf
from pureflux.graph.description import Description, Vertex


def inventory(shape: list[dict[str, Any]], hosts: Sequence[str] | None = None) -> ResourceSet:
    """The cluster that a parsed shape describes. Its nodes are ranked depth first."""
    tree = [_vertex(entry, 1) for entry in shape]
    skeleton = description.describe(tree, [])
    nnodes = description.check_size(skeleton.tree, skeleton.kinds)
    names = [f"node{rank}" for rank in range(nnodes)] if hosts is None else list(hosts)
    described = description.describe(tree, names)
    description.check(described)
    return _resource_set(described, names, range(nnodes), _flags(shape))


def from_document(document: object) -> ResourceSet:
    """The cluster in an R or a JGF file, ranked from 0 and with no time limit."""
    if isinstance(document, dict) and "execution" in document:
        given = ResourceSet.from_document(document).rerank()
        if not given.nnodes:
            raise FormatError("the R has no nodes")
        hosts = [host for _, host, _, _ in given.nodes()]
        scheduling = given.scheduling if description_of(given) else None
        return ResourceSet(given.groups, hosts, properties=given.properties, scheduling=scheduling)
    if isinstance(document, dict) and "graph" in document:
        described, nodes = jgf.read(document["graph"])
        order = list(range(len(nodes)))
        if all(node.rank >= 0 for node in nodes):
            order.sort(key=lambda index: nodes[index].rank)
        ranks = sorted(range(len(nodes)), key=order.__getitem__)
        names = [nodes[index].name for index in order]
        return _resource_set(described, names, ranks, (node.properties for node in nodes))
    raise FormatError(
        'expected an R, which has the key "execution", or a JGF graph, which has the key "graph"'
    )


def description_of(resources: ResourceSet) -> Description | None:
    """The graph under R's `scheduling` key, whether pureflux or Fluxion wrote it."""
    scheduling = resources.scheduling or {}
    if "graph" not in scheduling:
        return None
    if str(scheduling.get("writer", "fluxion")).partition(":")[0] == "fluxion":
        return jgf.read(scheduling["graph"])[0]
    return description.decode(scheduling["graph"]) if slotmap.own_scheduling(resources) else None


def _vertex(entry: dict[str, Any], depth: int) -> Vertex:
    kind, count, unit = entry["type"], entry["count"], entry.get("unit")
    if kind == "slot":
        raise FormatError("a cluster has no slots; they belong in a job's request")
    if depth > description.MAX_DEPTH:
        raise FormatError(f"the cluster is nested more than {description.MAX_DEPTH} deep")
    if not isinstance(count, int) or count < 1:
        raise FormatError(f"the count of {kind} in a cluster must be one positive number, as in {kind}=4")
    if unit is not None and not (isinstance(unit, str) and unit):
        raise FormatError(f"the unit of {kind} must be a name, as in memory=16{{unit:GB}}")
    if unit is not None and kind == "memory" and size.unit_bytes(unit) is None:
        raise FormatError(f"{shown(unit)} is not a unit of memory; use B, KB, MB, GB, TB or PB")
    if unit is not None and kind == "node":
        raise FormatError("a node cannot be a pool; remove its unit")
    for key in sorted(entry.keys() - {"type", "count", "unit", "with"}):
        if kind != "node" or key == "exclusive" or not isinstance(entry[key], bool):
            raise FormatError(
                f"{key!r} on {kind} means nothing in a cluster; "
                "a node takes flags, as in node{ssd}, and a pool takes a unit, as in memory=16{unit:GB}"
            )
    children = description.merged(_vertex(child, depth + 1) for child in entry.get("with", ()))
    if unit is None:
        return Vertex(kind, count, children)
    return Vertex(kind, 1, children, size=count, unit=unit)


def _flags(shape: Iterable[dict[str, Any]]) -> Iterator[Sequence[str]]:
    """The true flags of each node."""
    for entry in shape:
        if entry["type"] == "node":
            yield from [[key for key, value in entry.items() if value is True]] * entry["count"]
        elif below := list(_flags(entry.get("with", ()))):
            yield from below * entry["count"]


def _kinds(tree: Iterable[Vertex]) -> Iterator[int]:
    """The kind of each node."""
    for vertex in tree:
        yield from (list(_kinds(vertex.children)) if vertex.kind is None else [vertex.kind]) * vertex.count


def _resource_set(
    described: Description, hosts: list[str], ranks: Sequence[int], flags: Iterable[Sequence[str]]
) -> ResourceSet:
    """`hosts` are in rank order; `ranks` and `flags` follow the description's nodes."""
    children = [
        (description.numbered_ids(content, "core"), description.numbered_ids(content, "gpu"))
        for content in described.kinds
    ]
    alike: defaultdict[tuple[int, int], list[int]] = defaultdict(list)
    having: defaultdict[str, list[int]] = defaultdict(list)
    for rank, kind, names in zip(ranks, _kinds(described.tree), flags, strict=True):
        alike[children[kind]].append(rank)
        for name in names:
            having[name].append(rank)
    for name in having:
        check_property_name(name)
    return ResourceSet(
        [Group(idset.from_ids(members), cores, gpus) for (cores, gpus), members in alike.items()],
        hosts,
        properties={name: idset.from_ids(members) for name, members in having.items()},
        scheduling=description.to_scheduling(described),
    )
