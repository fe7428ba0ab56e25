"""Placement policies: a site's own functions, which rank nodes by walking the graph. See docs/graph.md."""

import itertools
import operator
from collections.abc import Callable, Mapping
from typing import Final

from msgspec.structs import replace

from pureflux.formats import idset
from pureflux.formats.errors import FormatError
from pureflux.formats.jobspec import Resource
from pureflux.graph.description import measure
from pureflux.graph.expansion import Expansion
from pureflux.graph.model import Graph
from pureflux.graph.pools import Pool, ResourceGraph
from pureflux.graph.walker import Accumulator
from pureflux.platform import modules
from pureflux.sched.errors import Refusal, show
from pureflux.sched.match import Match
from pureflux.sched.preferences import Preferences
from pureflux.sched.usage import Usage

_DEFAULT_FUNCTION: Final = "place"


class Job:
    """What a policy is told of the job that is being placed, and of the moment."""

    def __init__(
        self, resources: tuple[Resource, ...], usage: Usage, nodes_of: Callable[[Pool], int]
    ) -> None:
        self.resources = resources
        self._usage = usage
        self._nodes_of = nodes_of

    def free(self, pool: Pool, type: str) -> float:
        """How much of a type is free in the nodes that a pool stands for. Of "node", how many are idle."""
        usage, nodes = self._usage, self._nodes_of(pool)
        if type == "node":
            return (nodes & usage.idle).bit_count()
        room = usage.room[type].total(nodes) if type in usage.room else 0
        return room / measure(usage.graph.units[type])[1] if type in usage.graph.units else room


Policy = Callable[[ResourceGraph, Job], Accumulator]


def _load(name: str, source: str) -> Policy:
    """`source` is MODULE[:FUNCTION] or FILE.py[:FUNCTION]."""
    module, _, function = source.partition(":")
    try:
        policy: Policy = getattr(modules.load(module), function or _DEFAULT_FUNCTION)
    except (Exception, SystemExit) as error:
        raise FormatError(f"placement.policies.{name}: cannot load {source}: {error!r}") from None
    if not callable(policy):
        raise FormatError(f"placement.policies.{name}: {source} is not a function")
    return policy


class Policies:
    def __init__(self, graph: Graph, sources: Mapping[str, str]) -> None:
        self._policies = {name: _load(name, source) for name, source in sources.items()}
        self._expansion = Expansion(graph)
        self._nodes = {pool: 1 << rank for rank, pool in self._expansion.nodes.items()}

    def apply(self, preferences: Preferences, match: Match, usage: Usage, up: int) -> Match:
        """If the policy fails, the match has a fault, which refuses the job when its turn comes."""
        request = match.request
        self._expansion.update(up)
        try:
            job = Job(request.resources, usage, self._nodes_of)
            found = self._policies[request.placement](self._expansion.pools, job)
            if not isinstance(found, Accumulator):
                raise TypeError(f"it must return an Accumulator, as walk() does, not {type(found).__name__}")
            alike = itertools.groupby(found.scored(), operator.itemgetter(0))
            tiers = [[self._nodes_of(pool) for _, pool in entries] for _, entries in alike]
        except (Exception, SystemExit) as error:
            fault = f"the placement policy {show(request.placement)} failed: {show(repr(error))}"
            return replace(match, fault=Refusal(fault))
        return preferences.ranked(lambda count: _union(tiers[:count]), len(tiers))

    def _nodes_of(self, start: Pool) -> int:
        """The nodes that a pool leads down to, in any subsystem."""
        if start not in self._nodes:
            seen, pending = {start}, [start]
            while pending:
                below = {edge.target for edge in pending.pop().edges() if not edge.is_upward} - seen
                seen |= below
                pending += (pool for pool in below if not pool.is_node)
            self._nodes[start] = idset.from_ids(
                self._nodes[pool].bit_length() - 1 for pool in seen if pool.is_node
            )
        return self._nodes[start]


def _union(tiers: list[list[int]]) -> int:
    nodes = 0
    for some in itertools.chain(*tiers):
        nodes |= some
    return nodes
