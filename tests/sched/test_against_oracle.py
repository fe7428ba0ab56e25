"""Random graphs, states and requests, judged by brute force. PUREFLUX_ORACLE_SEEDS sets how many."""

import os
import random
from collections import Counter

import pytest
from matching import jobspec
from oracle import Cluster, Oracle, vertices_of
from random_cases import (
    MOST_INSTANCES,
    at_least,
    instances,
    random_channels,
    random_cluster,
    random_request,
    with_channels,
)

from pureflux.formats import count, slotmap
from pureflux.formats.resource_set import ResourceSet
from pureflux.graph import cluster
from pureflux.sched.allocator import Allocator
from pureflux.sched.errors import Unsatisfiable

SEEDS = int(os.environ.get("PUREFLUX_ORACLE_SEEDS", 100))
PARTS = 4


def grown(request, oracle):
    """The request with its open counts raised as the ruling says."""
    fixed = at_least(request)
    level = list(zip(request, fixed, strict=True))
    while level:
        for given, entry in level:
            while True:
                reached = entry["count"]
                entry["count"] = next(
                    (n for n in range(reached + 1, 99) if n in count.parse(given["count"])), 0
                )
                if sum(instances(fixed).values()) > MOST_INSTANCES + 3:
                    return None
                if not entry["count"] or not oracle.fits(fixed):
                    entry["count"] = reached
                    break
        level = [pair for a, b in level for pair in zip(a.get("with", ()), b.get("with", ()), strict=True)]
    return fixed


def check_slots(request, spec, resources):
    slots = slotmap.slots(spec, resources)
    expected = {label: number for label, number in instances(request).items() if label.startswith("slot")}
    assert Counter(slot.label for slot in slots) == expected
    assert resources.nslots == len(slots)
    nodes = list(resources.nodes())
    for entry in (entry for entry in vertices_of(request) if entry["type"] == "slot"):
        asked = instances(entry["with"])
        only_leaves = not asked.keys() & {"rack", "node", "socket", "vram"}
        used = Counter()
        for slot in (slot for slot in slots if slot.label == entry["label"]):
            assert len({part.nodeid for part in slot.parts}) == len(slot.parts) >= max(asked["node"], 1)
            assert len(slot.parts) == 1 or asked["node"] or asked["rack"]
            for kind, column in (("core", 2), ("gpu", 3)):
                masks = [(part.nodeid, getattr(part, kind + "s")) for part in slot.parts]
                held = sum(mask.bit_count() for _, mask in masks)
                assert held == asked[kind] or not only_leaves
                assert held >= (min(asked[kind], 1) if asked["vram"] else asked[kind])
                for nodeid, mask in masks:
                    assert not mask & ~nodes[nodeid][column]
                    assert not mask & used[nodeid, kind] or not only_leaves
                    used[nodeid, kind] |= mask
            for kind in asked.keys() & {"socket", "ram", "licence", "disk"}:
                assert sum(part.counts.get(kind, 0) for part in slot.parts) == asked[kind]


def snapshot(usage):
    everything = usage.graph.ranks
    uses = [(use.taken, use.shared, use.drawn, nodes) for use, nodes in usage.alike(everything)]
    rooms = {
        kind: [tally.total(1 << rank) for rank in range(everything.bit_length())]
        for kind, tally in usage.room.items()
    }
    outside = usage.outside
    return uses, rooms, usage.idle, usage.whole, (outside.taken, outside.shared, outside.drawn)


def play(seed, seen, channelled=False):
    rng = random.Random(seed)
    shape = random_cluster(rng)
    units = random_channels(rng, shape) if channelled else []
    truth = Cluster(shape, units)
    inventory = with_channels(cluster.inventory(shape), units) if units else cluster.inventory(shape)
    inventory = ResourceSet.decode(inventory.encode())
    allocator = Allocator(inventory)
    empty = snapshot(allocator.usage)
    types = {vertex.type for vertex in truth.root.subtree}
    running = {}
    for jobid in range(10):
        if running and rng.random() < 0.35:
            allocator.free(gone := rng.choice(sorted(running)))
            del running[gone]
        request = random_request(rng, types, truth.pools)
        while channelled and rng.random() < 0.9 and "power" not in instances(at_least(request)):
            request = random_request(rng, types, truth.pools)
        allowed = [node for node in truth.nodes if rng.random() < 0.93] or truth.nodes
        up = [node for node in truth.nodes if rng.random() < 0.93]
        allocator.up = sum(1 << node.id for node in up)
        constraints = {"ranks": [",".join(str(node.id) for node in allowed)]}
        spec = jobspec(request, constraints=constraints, placement="pack" if jobid % 3 else "spread")
        context = f"seed {seed}, job {jobid}: {request} on {shape} with {units}"

        ever = Oracle(truth, [], allowed).fits(at_least(request))
        try:
            admitted = allocator.matcher.admit(spec)
        except Unsatisfiable:
            assert not ever, context
            seen["never"] += 1
            continue
        assert ever, context

        oracle = Oracle(truth, [holding for holding, _ in running.values()], set(allowed) & set(up))
        before = snapshot(allocator.usage)
        resources = allocator.allocate(jobid, admitted, 0.0, 1.0)
        assert (resources is not None) == oracle.fits(at_least(request)), context
        if resources is None:
            seen["not now"] += 1
            continue
        resources = ResourceSet.decode(resources.encode())
        nodes = [entry for entry in vertices_of(request) if entry["type"] == "node"]
        whole = bool(nodes) and nodes[0].get("exclusive", request[0]["type"] == "slot")
        holding = truth.holding(resources.to_document(), whole)
        if fixed := grown(request, oracle):
            assert oracle.can_give(fixed, holding), f"{context}: {holding} for {fixed}"
            check_slots(fixed, spec, resources)
            seen["grown" if fixed != at_least(request) else "fitted"] += 1
            seen["charged"] += any(holding.drawn[unit] for unit in truth.units)

        if rng.random() < 0.3:
            allocator.free(jobid)
            assert snapshot(allocator.usage) == before, context
            continue
        running[jobid] = holding, resources
        restarted = Allocator(inventory)
        restarted.restore({jobid: resources for jobid, (_, resources) in running.items()})
        if all(resources.scheduling for _, resources in running.values()):
            assert snapshot(restarted.usage) == snapshot(allocator.usage), context
        assert restarted.allocated() == allocator.allocated(), context
        assert not allocator.usage.whole & ~restarted.usage.whole, context

    for jobid in running:
        allocator.free(jobid)
    assert snapshot(allocator.usage) == empty


@pytest.mark.parametrize("part", range(PARTS))
def test_the_matcher_agrees_with_brute_force(part):
    seen = Counter()
    for seed in range(part, SEEDS, PARTS):
        play(seed, seen)
    assert all(seen[outcome] for outcome in ("never", "not now", "fitted", "grown"))


@pytest.mark.parametrize("part", range(PARTS))
def test_channelled_pools_agree_with_brute_force(part):
    seen = Counter()
    for seed in range(part, SEEDS, PARTS):
        play(seed, seen, channelled=True)
    assert all(seen[outcome] for outcome in ("never", "not now", "grown", "charged"))
