"""All that a job holds, which its R does not spell out, for an instance that starts inside the job."""

from pureflux.formats import idset
from pureflux.formats.resource_set import ResourceSet
from pureflux.graph import subset
from pureflux.graph.model import Graph
from pureflux.graph.tree import Tree
from pureflux.sched.usage import Allocation, Hold


def subgraph(graph: Graph, allocation: Allocation) -> ResourceSet:
    """The allocation as the R of a cluster, ranked from 0."""
    parts = {
        rank: _part(tree, hold)
        for nodes, hold in allocation.nodes
        for tree, alike in graph.insides.items()
        for rank in idset.ids(nodes & alike)
    }
    outside = _part(graph.outside, allocation.outside) if allocation.outside else None
    return subset.extract(graph, sorted(parts.items()), outside)


def _part(tree: Tree, hold: Hold) -> subset.Part:
    return subset.Part(tree, hold.taken | hold.shared, hold.drawn)
