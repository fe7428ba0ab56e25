"""A placement policy: keep out of racks that are tagged hot, and balance the load on the power units.

flux start --cluster=graph.json --conf=placement.policies.cool=examples/placement.py
flux run -S placement=cool ...
"""

from pureflux.graph.walker import walk


def place(graph, job):
    def is_far_enough(pool):
        return pool.is_node or "hot" in pool.tags

    def free_cores(pool):
        return job.free(pool, "core")

    def score(pool):
        """The free cores behind the busiest unit on a node's path, found by a walk up another subsystem."""
        if not pool.is_node:
            return None
        units = walk(pool.parents("power"), "power", upward=True, evaluate=free_cores)
        return min((cores for cores, _ in units.scored()), default=0)

    return walk(graph.roots, prune=is_far_enough, evaluate=score)
