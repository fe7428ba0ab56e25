"""Random graphs, states and requests, judged by brute force. PUREFLUX_ORACLE_SEEDS sets how many."""

import copy
import itertools
import os
import random
from collections import Counter

import pytest
from matching import jobspec
from oracle import Cluster, Oracle, vertices_of

from pureflux.formats import count, slotmap
from pureflux.formats.resource_set import ResourceSet
from pureflux.graph import cluster
from pureflux.sched.allocator import Allocator
from pureflux.sched.errors import Unsatisfiable

SEEDS = int(os.environ.get("PUREFLUX_ORACLE_SEEDS", 100))
PARTS = 4
MOST_INSTANCES = 9


def vertex(kind, number=1, below=(), **more):
    return {"type": kind, "count": number, **({"with": list(below)} if below else {}), **more}


def random_cluster(rng):
    def some(*choices):
        return [entry for chance, entry in choices if rng.random() < chance]

    def leaves(chance):
        return some(
            (0.9, vertex("core", rng.randint(1, 3))),
            (chance, vertex("gpu", rng.randint(1, 2), some((0.2, vertex("vram", 2, unit="page"))))),
            (chance, vertex("ram", rng.randint(1, 3), unit="page")),
            (chance / 3, vertex("disk", rng.randint(1, 2), unit="block")),
            (chance / 3, vertex("nic")),
        )

    def node(number):
        sockets = some((0.5, vertex("socket", rng.randint(1, 2), leaves(0.4))))
        sockets += some((0.3 * len(sockets), vertex("socket", 1, leaves(0.4))))
        return vertex("node", number, sockets + (leaves(0.5) if rng.random() < 0.5 or not sockets else []))

    def outside():
        return some(
            (0.3, vertex("licence", rng.randint(1, 3), unit="seat")),
            (0.15, vertex("disk", rng.randint(1, 2), unit="block")),
            (0.15, vertex("nic", rng.randint(1, 2))),
            (0.15, vertex("robot", rng.randint(1, 2))),
        )

    def rack(number, below):
        return vertex("rack", number, below + outside())

    return outside() + rng.choice(
        [
            [node(rng.randint(1, 4))],
            [node(rng.randint(1, 2)), node(rng.randint(1, 2))],
            [rack(2, [node(rng.randint(1, 2))])],
            [rack(3, [node(1)])],
            [rack(1, [node(2)]), rack(1, [node(1)]), node(1)],
            [rack(1, [rack(2, [node(1)]), node(1)])],
        ]
    )


def random_request(rng, types, pools):
    labels = (f"slot{number}" for number in itertools.count())
    levels = [("rack", "robot", "licence"), ("node",), ("socket", "nic", "disk"), ("core", "gpu", "ram")]

    def entries(level, depth):
        return [entry(level, depth) for _ in range(rng.choice([1, 1, 1, 2, 2, 3]))]

    def entry(level, depth):
        choices = [(at, kind) for at in range(level, 4) for kind in levels[at] if kind in types]
        at, kind = rng.choice(
            choices + [item for item in choices if item[1] in ("core", "node")] or [(3, "core")]
        )
        number = rng.choice([1] * 8 + [2] * 5 + [3, "1+", "2+", "1,3"])
        more = {"exclusive": rng.random() < 0.4} if rng.random() < 0.3 else {}
        if depth < 3 and rng.random() < 0.4 - 0.1 * depth:
            return vertex("slot", number, entries(level, depth + 1), label=next(labels), **more)
        if kind not in pools and rng.random() < 0.07:
            more["id"] = rng.choice(["0", "1", "0-1", "1-3", "0,2"])
        if kind == "gpu" and "vram" in types and rng.random() < 0.5:
            return vertex(kind, number, [vertex("vram", rng.randint(1, 2))], **more)
        opens = kind in ("rack", "node", "socket") and depth < 4 and rng.random() < 0.85
        return vertex(kind, number, entries(at + (rng.random() > 0.03), depth + 1) if opens else (), **more)

    while True:
        request = entries(0, 0)
        slots = any(entry["type"] == "slot" for entry in vertices_of(request))
        if slots and sum(instances(at_least(request)).values()) <= MOST_INSTANCES:
            return request


def at_least(request):
    fixed = copy.deepcopy(request)
    for entry in vertices_of(fixed):
        entry["count"] = count.parse(entry["count"]).minimum
    return fixed


def instances(request, times=1):
    totals = Counter()
    for entry in request:
        totals[entry.get("label", entry["type"])] += times * entry["count"]
        totals += instances(entry.get("with", ()), times * entry["count"])
    return totals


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


def play(seed, seen):
    rng = random.Random(seed)
    shape = random_cluster(rng)
    truth = Cluster(shape)
    inventory = ResourceSet.decode(cluster.inventory(shape).encode())
    allocator = Allocator(inventory)
    empty = snapshot(allocator.usage)
    types = {vertex.type for vertex in truth.root.subtree}
    running = {}
    for jobid in range(10):
        if running and rng.random() < 0.35:
            allocator.free(gone := rng.choice(sorted(running)))
            del running[gone]
        request = random_request(rng, types, truth.pools)
        allowed = [node for node in truth.nodes if rng.random() < 0.93] or truth.nodes
        up = [node for node in truth.nodes if rng.random() < 0.93]
        allocator.up = sum(1 << node.id for node in up)
        spec = jobspec(request, constraints={"ranks": [",".join(str(node.id) for node in allowed)]})
        context = f"seed {seed}, job {jobid}: {request} on {shape}"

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
