"""The resource graph of an instance (RFC 4): a tree outside the nodes, and one inside each kind of node."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence

from pureflux.formats import hostlist, idset
from pureflux.formats.resource_set import ResourceSet
from pureflux.graph import channels, cluster, description
from pureflux.graph.description import Description, Vertex
from pureflux.graph.tree import ROOT, Entry, Tree

_NO_DESCRIPTION = Description("", (), ())


class Graph:
    """`R_lite` says which nodes, cores and GPUs exist; the description, if R has one, arranges them."""

    def __init__(self, resources: ResourceSet) -> None:
        described = cluster.description_of(resources) or _NO_DESCRIPTION
        self.resources = resources
        self.ranks = resources.ranks
        self.hosts = {rank: host for rank, host, _, _ in resources.nodes()}
        #: Several brokers may share a host.
        self.ranks_of: dict[str, list[int]] = {}
        for rank, host in self.hosts.items():
            self.ranks_of.setdefault(host, []).append(rank)
        self.properties = dict(resources.properties or {})
        #: For each type of pool, the smallest unit that it is described in.
        self.units: dict[str, str] = {}

        entries: list[Entry] = []
        in_order = self.ranks_in(described)
        places = dict(zip(in_order, self._flatten(described.tree, entries, Counter(), -1), strict=True))
        first_unit = len(entries)
        entries += self._unit_entries(described)
        self.outside = Tree(entries)
        self.channels = self._channels(described, in_order, self.outside.vertices[first_unit:])
        #: In a node with no limit of its own, the pools that stand for what its channels carry.
        self.implied: dict[Tree, int] = {}

        alike: defaultdict[tuple[int | None, int, int], list[int]] = defaultdict(list)
        beside: defaultdict[int, list[int]] = defaultdict(list)
        #: The vertex that directly contains each node.
        self.holder: dict[int, int] = {}
        for rank, _, cores, gpus in resources.nodes():
            position, kind = places.get(rank, (-1, None))
            self.holder[rank] = ROOT if position < 0 else self.outside.vertices[position]
            beside[self.holder[rank]].append(rank)
            alike[kind, cores, gpus].append(rank)
        #: The inside of each kind of node, with the nodes of that kind.
        self.insides = {
            self._inside(() if kind is None else described.kinds[kind], cores, gpus, supplies): nodes
            for (kind, cores, gpus), ranks in alike.items()
            for supplies, nodes in self._by_supplies(idset.from_ids(ranks)).items()
        }
        self.inside_types = {kind for tree in self.insides for kind in tree.of_type}

        #: The nodes that each vertex directly contains.
        self.nodes_in = {vertex: idset.from_ids(ranks) for vertex, ranks in beside.items()}
        self._nodes_below = dict(self.nodes_in)
        for vertex in reversed(self.outside.vertices):
            if nodes := self.nodes_below(vertex):
                parent = self.outside.parent[vertex]
                self._nodes_below[parent] = self.nodes_below(parent) | nodes

        self.types_above_nodes = {
            self.outside.type_of[vertex] for vertex in self._nodes_below if vertex != ROOT
        }

        kind_of = {
            rank: kind for kind, ranks in enumerate(self.insides.values()) for rank in idset.ids(ranks)
        }
        kinds_in: dict[int, Hashable] = {
            vertex: tuple(sorted(kind_of[rank] for rank in ranks)) for vertex, ranks in beside.items()
        }
        #: For each tree, numbers that are equal for interchangeable vertices.
        self.shapes = {tree: tree.shapes({}) for tree in self.insides}
        self.shapes[self.outside] = self.outside.shapes(kinds_in)

    def nodes_below(self, vertex: int) -> int:
        return self._nodes_below.get(vertex, 0)

    def ranks_in(self, described: Description) -> list[int | None]:
        """The rank of each node of a description, if it exists. Hosts of one name are taken in order."""
        unplaced = {host: iter(ranks) for host, ranks in self.ranks_of.items()}
        hosts = hostlist.expand(described.hosts) if described.hosts else []
        return [next(unplaced[host], None) if host in unplaced else None for host in hosts]

    def _unit_entries(self, described: Description) -> Iterator[Entry]:
        numbered: Counter[str] = Counter()
        for channel in described.channels:
            size = channel.size * self._note_unit(Vertex(channel.type, unit=channel.unit))
            yield Entry(channels.PREFIX + channel.type, numbered[channel.type], -1, size)
            numbered[channel.type] += 1
        self.units |= {channels.PREFIX + kind: self.units[kind] for kind in numbered}

    def _channels(
        self, described: Description, in_order: list[int | None], vertices: list[int]
    ) -> channels.Channels:
        units = []
        for channel, vertex in zip(described.channels, vertices, strict=True):
            ranks = (in_order[place] for place in idset.ids(idset.decode(channel.nodes)))
            if nodes := idset.from_ids(rank for rank in ranks if rank is not None):
                size = self.outside.pools[channels.PREFIX + channel.type][vertex]
                units.append(channels.Unit(channel.type, channel.name, vertex, size, nodes))
        return channels.Channels(units)

    def _by_supplies(self, nodes: int) -> dict[tuple[tuple[str, int], ...], int]:
        """Divide nodes by the most of each channelled type that their paths can carry."""
        divided: defaultdict[tuple[tuple[str, int], ...], int] = defaultdict(int)
        for path, alike in self.channels.paths(nodes):
            narrowest = {unit.type: unit.size for unit in sorted(path, key=lambda unit: -unit.size)}
            divided[tuple(sorted(narrowest.items()))] |= alike
        return divided

    def _flatten(
        self, tree: Sequence[Vertex], entries: list[Entry], numbered: Counter[str], parent: int
    ) -> Iterator[tuple[int, int | None]]:
        """Add a tree's vertices to `entries`, and yield the parent and the kind of each node."""
        for vertex in tree:
            if vertex.type == "node":
                yield from [(parent, vertex.kind)] * vertex.count
                continue
            size = None if vertex.size is None else vertex.size * self._note_unit(vertex)
            ids = None if vertex.ids is None else idset.ids(idset.decode(vertex.ids))
            for _ in range(vertex.count):
                entries.append(
                    Entry(vertex.type, numbered[vertex.type] if ids is None else next(ids), parent, size)
                )
                numbered[vertex.type] += 1
                yield from self._flatten(vertex.children, entries, numbered, len(entries) - 1)

    def _note_unit(self, pool: Vertex) -> int:
        scale = description.measure(pool.unit)[1]
        if scale < description.measure(self.units.setdefault(pool.type, pool.unit))[1]:
            self.units[pool.type] = pool.unit
        return scale

    def _inside(
        self, content: Sequence[Vertex], cores: int, gpus: int, supplies: Sequence[tuple[str, int]]
    ) -> Tree:
        entries: list[Entry] = []
        list(self._flatten(content, entries, Counter(), -1))
        unplaced = {"core": cores, "gpu": gpus}
        kept: list[Entry] = []
        moved = {-1: -1}
        for position, entry in enumerate(entries):
            if entry.parent not in moved:
                continue
            if entry.type in unplaced:
                if not unplaced[entry.type] >> entry.id & 1:
                    continue
                unplaced[entry.type] ^= 1 << entry.id
            moved[position] = len(kept)
            kept.append(Entry(entry.type, entry.id, moved[entry.parent], entry.size))
        kept.extend(Entry(kind, number, -1) for kind, ids in unplaced.items() for number in idset.ids(ids))
        own = {entry.type for entry in kept}
        tree = Tree(kept + [Entry(kind, 0, -1, size) for kind, size in supplies if kind not in own])
        self.implied[tree] = idset.from_ids(tree.vertices[len(kept) :])
        return tree
