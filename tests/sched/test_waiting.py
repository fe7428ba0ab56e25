"""Why a request does not fit now."""

import random
import re

import pytest
from matching import inventory, jobspec

from pureflux.sched import waiting
from pureflux.sched.allocator import Allocator


def cluster(shape, *running):
    allocator = Allocator(inventory(shape))
    for jobid, resources in enumerate(running):
        assert allocator.allocate(jobid, allocator.matcher.admit(jobspec(resources)), 0, 0)
    return allocator


def why(allocator, resources, drained=0, down=0, **system):
    request = allocator.matcher.admit(jobspec(resources, **system))
    up = allocator.graph.ranks & ~drained & ~down
    return [each.text for each in waiting.reasons(allocator.matcher, request, allocator.usage, up, drained)]


def test_every_node_is_accounted_for():
    allocator = cluster("[node=12/core=8;node=4/[core=8;gpu=2]]", "node=3{id:12-14}/slot/gpu")
    assert why(allocator, "slot/gpu=2", drained=1 << 15) == [
        "needs 2 gpus on one node; of 16 nodes 12 have no gpus, 3 are full, 1 is drained"
    ]
    assert why(allocator, "slot/gpu=2") == []


@pytest.mark.parametrize(
    ("shape", "running", "asked", "reason"),
    [
        (
            "node=2/[core=2;memory=8{unit:GB}]",
            ["node{id:node0}/slot/core=2", "node{id:node1}/slot/[core;memory=7{unit:GB}]"],
            "slot/[core;memory=2{unit:GB}]",
            "needs 1 core and 2 GB of memory on one node; "
            "of 2 nodes 2 are full (1 short of cores, 1 short of memory)",
        ),
        (
            "node=3/core=4",
            ["slot/core"],
            "slot=3/node",
            "needs 3 whole nodes; of 3 nodes 1 is in use, 2 have room",
        ),
        (
            "[node/core=2;node=2/core=4]",
            ["node{id:node1}/slot/core=2"],
            "slot=2/core=3",
            "needs 2 slots, each with 3 cores on one node; "
            "of 3 nodes 1 is too small, 1 is full, 1 has room for 1",
        ),
        (
            "node/socket=2/core=2",
            ["node/socket=2/slot/core"],
            "node/socket/slot/core=2",
            "needs 2 cores on one node; of 1 node 1 has enough free but not in the right places",
        ),
        (
            "[node/core=4;licence=3{unit:seat}]",
            ["[slot/core;licence=2{unit:seat}]"],
            "[slot/core;licence=2{unit:seat}]",
            "needs 2 seat of licence, with 1 of 3 free",
        ),
        (
            "rack=2/node=2/core",
            ["rack=2/node/slot/core"],
            "rack/node=2/slot/core",
            "needs 1 of rack/node=2/slot/core; "
            "enough is free in all, but arranged like that there is room for 0",
        ),
    ],
)
def test_shortages(shape, running, asked, reason):
    assert why(cluster(shape, *running), asked) == [reason]


def test_constraints_and_absent_nodes():
    assert why(cluster("node=4/core"), "slot=2/core", 0b0010, 0b1100, constraints={"ranks": ["0-2"]}) == [
        'needs 2 slots, each with 1 core on one node; of 4 nodes 1 fails the constraint {"ranks":["0-2"]}, '
        "1 has room for 1, 1 is drained, 1 is down",
        "it cannot run without nodes that are drained or down: node[1-2]",
    ]


def test_there_is_a_reason_just_when_there_is_no_fit_and_its_counts_add_up():
    choose = random.Random(5)
    allocator = cluster("[node=5/socket=2/[core=2;gpu];node=3/core=3]")
    shapes = ["slot/core", "slot=3/core=2", "node=2/slot/[core;gpu]", "slot/node", "node/socket/slot/core=2"]
    explained = 0
    for jobid in range(300):
        asked, drained = choose.choice(shapes), choose.getrandbits(8) & choose.getrandbits(8)
        reasons = why(allocator, asked, drained)
        allocator.up = allocator.graph.ranks & ~drained
        fits = allocator.allocate(jobid, allocator.matcher.admit(jobspec(asked)), 0, 0)
        assert bool(reasons) != bool(fits)
        if reasons:
            explained += 1
            assert sum(map(int, re.findall(r"(\d+) (?:is|are|has|have)\b", reasons[0]))) == 8
            if allocator.allocations:
                allocator.free(choose.choice(list(allocator.allocations)))
    assert explained > 50
