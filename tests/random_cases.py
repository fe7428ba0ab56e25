"""Random clusters and requests, small enough for brute force."""

import copy
import itertools
from collections import Counter

from msgspec.structs import replace
from oracle import Cluster, vertices_of

from pureflux.formats import count
from pureflux.graph import cluster, description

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


def random_channels(rng, shape):
    """Units over any sets of nodes: nested or not, and along the racks or across them."""
    nodes = range(len(Cluster(shape).nodes))
    for node in (entry for entry in vertices_of(shape) if entry["type"] == "node"):
        if rng.random() < 0.3:
            node.setdefault("with", []).append(vertex("power", rng.randint(1, 3), unit="amp"))
    units = [("power", rng.randint(2, 6), list(nodes))] if rng.random() < 0.7 else []
    for kind in ["power"] * rng.randint(1, 3) + ["io"] * rng.choice([0, 0, 1, 2]):
        units.append((kind, rng.randint(1, 4), sorted(rng.sample(nodes, rng.randint(1, len(nodes))))))
    return units


def with_channels(resources, units):
    described = cluster.description_of(resources) or description.describe(
        [description.Vertex("node", resources.nnodes)], resources.hosts
    )
    channels = tuple(
        description.Channel(kind, f"unit{number}", ",".join(map(str, nodes)), size, "amp")
        for number, (kind, size, nodes) in enumerate(units)
    )
    return resources.replace(scheduling=description.to_scheduling(replace(described, channels=channels)))


def random_request(rng, types, pools):
    labels = (f"slot{number}" for number in itertools.count())
    levels = [("rack", "robot", "licence"), ("node",), ("socket", "nic", "disk"), ("core", "gpu", "ram")]
    levels[3] += ("power", "power", "power", "io", "io")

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
