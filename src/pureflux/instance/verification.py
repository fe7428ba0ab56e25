"""Compares the hardware that brokers have found with what the inventory says of their nodes."""

import json
from collections.abc import Iterator
from typing import Final

from pureflux.broker.membership import Membership
from pureflux.formats import idset
from pureflux.formats.resource_set import ResourceSet
from pureflux.graph import cluster
from pureflux.graph.model import Graph
from pureflux.graph.tree import Tree
from pureflux.instance.resource_config import Resource

#: Firmware and the kernel keep some of the memory that is installed.
_LEAST_SHARE_OF_MEMORY: Final = 0.9


class Verifier:
    def __init__(self, section: Resource, resources: ResourceSet, membership: Membership) -> None:
        self._section = section
        self._expected = Graph(resources)
        self._membership = membership

    def __call__(self, ranks: int) -> dict[str, int]:
        """What is wrong among these ranks, with the ranks of each fault."""
        faults: dict[str, int] = {}
        for description, having in self._membership.descriptions.items():
            if having & ranks and (node := json.loads(description)):
                (found,) = Graph(cluster.inventory([node])).insides
                for expected, nodes in self._expected.insides.items():
                    if (alike := nodes & having & ranks) and (fault := self._compare(expected, found)):
                        faults[fault] = faults.get(fault, 0) | alike
        return faults

    def _compare(self, expected: Tree, found: Tree) -> str:
        missing = [*self._surplus(expected, found, "allow-missing")]
        wanted, installed = _memory(expected), _memory(found)
        strict_on_memory = self._section.tolerance("memory") in ("strict", "allow-extra")
        if strict_on_memory and installed < wanted * _LEAST_SHARE_OF_MEMORY:
            missing.append(f"memory ({installed >> 20} MB of {wanted >> 20} MB)")
        differences = {"missing": missing, "extra": [*self._surplus(found, expected, "allow-extra")]}
        return "; ".join(f"{how} resources: {','.join(what)}" for how, what in differences.items() if what)

    def _surplus(self, tree: Tree, other: Tree, allowance: str) -> Iterator[str]:
        """The cores and GPUs that only the first has, unless they are allowed."""
        for kind in ("core", "gpu"):
            ids = tree.ids(kind, tree.everything) & ~other.ids(kind, other.everything)
            if ids and self._section.tolerance(kind) not in ("ignore", allowance):
                yield f"{kind}{idset.encode(ids, brackets=True)}"


def _memory(tree: Tree) -> int:
    return sum(tree.pools.get("memory", {}).values())
