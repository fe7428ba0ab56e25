"""The resources that an instance inside a job gets."""

import pytest

from pureflux.formats import shape
from pureflux.formats.jobspec import Jobspec
from pureflux.graph import cluster, description, subset
from pureflux.graph.subset import Share
from pureflux.sched.allocator import Allocator
from pureflux.sched.subgraph import subgraph

CLUSTER = "[rack=2/node=2{ssd}/[socket=2/core=2;gpu=2;nic=2;memory=8{unit:GB}];licence=5{unit:seat}]"


def held_by_last(*requests):
    allocator = Allocator(cluster.inventory(shape.parse(CLUSTER)))
    for jobid, request in enumerate(requests):
        task = {"command": ["true"], "slot": "default", "count": {"per_slot": 1}}
        jobspec = Jobspec(
            {"version": 1, "resources": shape.parse(request), "tasks": [task], "attributes": {}}
        )
        assert allocator.allocate(jobid, allocator.matcher.admit(jobspec), 0, 0)
    return subgraph(allocator.graph, allocator.allocations[len(requests) - 1])


def totals(resources):
    """How much there is of each type. Reading the description also checks it."""
    described = cluster.description_of(resources)
    found = {}
    outside = list(description.walk(described.tree))
    inside = [
        entry
        for node, times in outside
        if node.type == "node"
        for entry in description.walk(described.kinds[node.kind], times)
    ]
    for vertex, instances in outside + inside:
        name = f"{vertex.type} {vertex.unit}".strip()
        found[name] = found.get(name, 0) + instances * (vertex.size or 1)
    return found


@pytest.mark.parametrize(
    ("request_", "expected"),
    [
        ("slot/node", {"socket": 2, "core": 4, "gpu": 2, "nic": 2, "memory GB": 8}),
        ("slot/core=4", {"socket": 2, "core": 4}),
        ("slot/[core;nic;memory=1536{unit:MB}]", {"socket": 1, "core": 1, "nic": 1, "memory MB": 1536}),
        ("[slot/core;licence=3]", {"socket": 1, "core": 1, "licence seat": 3}),
    ],
)
def test_a_job_passes_on_what_it_holds_and_no_more(request_, expected):
    assert totals(held_by_last(request_)) == {"rack": 1, "node": 1} | expected


def test_cores_count_from_zero_but_gpus_and_hosts_keep_their_names():
    held = held_by_last("slot/node", "slot/[core=3;gpu]", "rack=2/slot/[core;gpu]")
    inside = subset.divide(held, [Share(0), Share(1)], with_outside=True)
    assert held.summary() == "rank0/core3,gpu1 rank1/core0,gpu0"
    assert inside.summary() == "rank0/core0,gpu1 rank1/core0,gpu0"
    assert (inside.hosts, inside.properties) == (("node1", "node2"), {"ssd": 0b11})
    assert totals(inside)["rack"] == 2


def test_brokers_of_one_node_divide_it():
    held = held_by_last("slot/node")
    inside = subset.divide(held, [Share(0, place, 4) for place in range(4)], with_outside=True)
    assert inside.hosts == ("node0",) * 4
    assert totals(inside) == {
        "rack": 1,
        "node": 4,
        "socket": 4,
        "core": 4,
        "gpu": 2,
        "nic": 2,
        "memory GB": 8,
    }
    crowded = subset.divide(held, [Share(0, place, 5) for place in range(5)], with_outside=True)
    assert (crowded.ncores, crowded.ngpus) == (5, 2)
