"""A containment tree whose sets of vertices are bit masks."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Final

from msgspec import Struct

from pureflux.formats import idset

ROOT: Final = 0


class Entry(Struct):
    """One vertex of a tree that is being built."""

    type: str
    #: Its number among the vertices of its type.
    id: int
    #: The position of its parent, which comes earlier in the list; -1 for the root.
    parent: int
    #: For a pool, its size in the smallest unit.
    size: int | None = None


class Tree:
    """The inside of a node, or all that lies outside nodes.

    Each type has a block of bits, and a vertex is bit `offset + id` of its type's block.
    """

    def __init__(self, entries: Sequence[Entry]) -> None:
        ids: defaultdict[str, list[int]] = defaultdict(list)
        for entry in entries:
            ids[entry.type].append(entry.id)
        self.offset: dict[str, int] = {}
        self.of_type: dict[str, int] = {}
        end = ROOT + 1
        for kind, numbers in ids.items():
            self.offset[kind] = end
            self.of_type[kind] = idset.from_ids(numbers) << end
            end = self.of_type[kind].bit_length()

        self.vertices = [self.offset[entry.type] + entry.id for entry in entries]
        self.parent: dict[int, int] = {}
        self.depth = {ROOT: 0}
        #: The size of each pool, by type.
        self.pools: dict[str, dict[int, int]] = {}
        for vertex, entry in zip(self.vertices, entries, strict=True):
            self.parent[vertex] = parent = ROOT if entry.parent < 0 else self.vertices[entry.parent]
            self.depth[vertex] = self.depth[parent] + 1
            if entry.size is not None:
                self.pools.setdefault(entry.type, {})[vertex] = entry.size
        layers: defaultdict[tuple[int, str], list[int]] = defaultdict(list)
        for vertex, entry in zip(self.vertices, entries, strict=True):
            layers[self.depth[vertex], entry.type].append(vertex)
        #: The vertices of each type, as one set per depth, deepest first.
        self.layers: dict[str, list[int]] = {kind: [] for kind in self.of_type}
        for (_, kind), layer in sorted(layers.items(), reverse=True):
            self.layers[kind].append(idset.from_ids(layer))
        self.type_of = {vertex: entry.type for vertex, entry in zip(self.vertices, entries, strict=True)}

        self._below = {ROOT: 0}
        for vertex in reversed(self.vertices):
            parent = self.parent[vertex]
            self._below[parent] = self._below.get(parent, 0) | self.subtree(vertex)
        self.everything = self.subtree(ROOT)
        #: The vertices that `R_lite` can name.
        self.cores_and_gpus = self.of_type.get("core", 0) | self.of_type.get("gpu", 0)
        self.container_types = {self.type_of[vertex] for vertex in self._below if vertex != ROOT}

    def below(self, vertex: int) -> int:
        return self._below.get(vertex, 0)

    def subtree(self, vertex: int) -> int:
        return self._below.get(vertex, 0) | 1 << vertex

    def subtrees(self, vertices: int) -> int:
        for vertex in idset.ids(vertices):
            vertices |= self.below(vertex)
        return vertices

    def ids(self, kind: str, vertices: int) -> int:
        """The ids of those vertices that have this type."""
        return (vertices & self.of_type[kind]) >> self.offset[kind] if kind in self.offset else 0

    def select(self, kind: str, ids: int) -> int:
        """The vertices that have this type and one of these ids."""
        return ids << self.offset[kind] & self.of_type[kind] if kind in self.offset else 0

    def shapes(self, extra: dict[int, Hashable]) -> dict[int, int]:
        """Number the vertices, so that two share a number if their subtrees, with any `extra`, are alike."""
        numbers: dict[Hashable, int] = {}
        shapes: dict[int, int] = {}
        children: defaultdict[int, list[int]] = defaultdict(list)
        for vertex in reversed(self.vertices):
            kind = self.type_of[vertex]
            size = self.pools[kind][vertex] if kind in self.pools else None
            key = (kind, size, extra.get(vertex), tuple(sorted(children.pop(vertex, ()))))
            shapes[vertex] = numbers.setdefault(key, len(numbers))
            children[self.parent[vertex]].append(shapes[vertex])
        return shapes
