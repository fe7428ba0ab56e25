"""Finds the channelled pools in the subsystems of a JGF graph other than containment."""

import graphlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping

from pureflux.graph.pools import Edge, Pool


class Flow:
    """One subsystem, with its edges turned to lead from the supply towards the nodes."""

    def __init__(self, name: str, edges: Collection[Edge]) -> None:
        self._name = name
        self._below: defaultdict[Pool, dict[Pool, None]] = defaultdict(dict)
        # RFC 4's text and its figures draw these in opposite directions.
        conduits = {edge for edge in edges if edge.relationship.lower() in ("conduit_of", "channel_of")}
        upward = set() if any(edge.target.is_node for edge in conduits) else conduits
        for edge in edges:
            if edge.is_upward or edge in upward:
                self._below[edge.target][edge.source] = None
            else:
                self._below[edge.source][edge.target] = None
        try:
            self._bottom_up = list(graphlib.TopologicalSorter(self._below).static_order())
        except graphlib.CycleError:
            self._bottom_up = []

    def capacities(self, contained: Collection[Pool]) -> Iterator[tuple[Pool, str, list[Pool]]]:
        """Each vertex that limits a flow, with the flow's type and the pools that add up to the limit."""
        for vertex in self._bottom_up:
            pools: defaultdict[str, list[Pool]] = defaultdict(list)
            if vertex in self._below and vertex.is_quantity and not vertex.is_node:
                pools[self._name].append(vertex)
            for pool in self._below.get(vertex, ()):
                if pool.is_quantity and pool not in self._below and pool not in contained:
                    pools[pool.type].append(pool)
            yield from ((vertex, kind, parts) for kind, parts in pools.items())

    def served(self, contents: Mapping[Pool, int]) -> dict[Pool, int]:
        """The nodes that draw through each vertex. One that leads to none serves those that it contains."""
        served: dict[Pool, int] = {}
        for vertex in self._bottom_up:
            nodes = contents[vertex] if vertex.is_node else 0
            for below in self._below.get(vertex, ()):
                nodes |= served[below]
            served[vertex] = nodes or contents.get(vertex, 0)
        return served


def flows(edges: Iterable[Edge]) -> list[Flow]:
    subsystems: defaultdict[str, list[Edge]] = defaultdict(list)
    for edge in edges:
        subsystems[edge.subsystem].append(edge)
    return [Flow(name, own) for name, own in subsystems.items()]
