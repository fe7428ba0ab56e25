"""Channelled pools (RFC 4): what a node draws of such a type is charged to every unit on its path."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Final

from msgspec import Struct

from pureflux.formats import idset

#: A unit is a pool outside nodes, of this type followed by the type that it carries. No job can name it.
PREFIX: Final = "channel:"


class Unit(Struct, frozen=True, eq=False):
    type: str
    name: str
    #: Its pool, in the tree outside nodes.
    vertex: int
    size: int
    #: The ranks that draw through it.
    nodes: int


class Channels:
    def __init__(self, units: Sequence[Unit]) -> None:
        #: Those that serve the most nodes come first.
        self.units = sorted(units, key=lambda unit: -unit.nodes.bit_count())
        self.types = {unit.type for unit in units}
        above: defaultdict[int, list[Unit]] = defaultdict(list)
        for unit in self.units:
            for rank in idset.ids(unit.nodes):
                above[rank].append(unit)
        ranks_on: defaultdict[tuple[Unit, ...], list[int]] = defaultdict(list)
        for rank, path in above.items():
            ranks_on[tuple(path)].append(rank)
        self._served = idset.from_ids(above)
        self._path_of: dict[int, tuple[tuple[Unit, ...], int]] = {}
        #: The types whose units form a tree: any two serve different nodes, or one serves all the other's.
        self.nested = set(self.types)
        for units_above, ranks in ranks_on.items():
            self._path_of.update(dict.fromkeys(ranks, (units_above, idset.from_ids(ranks))))
            wider: dict[str, int] = {}
            for unit in units_above:
                if unit.nodes & ~wider.get(unit.type, -1):
                    self.nested.discard(unit.type)
                wider[unit.type] = unit.nodes

    def path(self, nodes: int) -> tuple[tuple[Unit, ...], int]:
        """The units above the lowest of some nodes, and those of the nodes that have just these units."""
        path, alike = self._path_of.get((nodes ^ nodes - 1).bit_length() - 1) or ((), ~self._served)
        return path, nodes & alike

    def paths(self, nodes: int) -> Iterator[tuple[tuple[Unit, ...], int]]:
        while nodes:
            path, alike = self.path(nodes)
            nodes ^= alike
            yield path, alike
