"""What a request means, by brute force. It shares no code with the matcher.

It tries every assignment of vertices to the instances of a request, and checks the rulings of
docs/matching.md pair by pair.
"""

from collections import Counter
from dataclasses import dataclass, field
from itertools import combinations


@dataclass(eq=False)
class Vertex:
    type: str
    id: int = 0
    size: int | None = None
    node: "Vertex | None" = None
    subtree: list = field(default_factory=list)

    def __repr__(self):
        return f"{self.node!r}/" * (self.node not in (None, self)) + f"{self.type}{self.id}"


@dataclass
class Holding:
    taken: set = field(default_factory=set)
    shared: set = field(default_factory=set)
    drawn: Counter = field(default_factory=Counter)
    nodes: set = field(default_factory=set)

    def touches(self, vertex):
        return vertex in self.taken or vertex in self.shared or vertex in self.nodes or self.drawn[vertex] > 0


@dataclass(eq=False)
class Pick:
    vertex: Vertex
    exclusive: bool
    above: tuple
    #: No other such pick may be the same vertex.
    alone: bool


class Cluster:
    def __init__(self, shape, channels=()):
        """Each unit of a channel is (type, size, the numbers of the nodes that draw through it)."""
        self.root = Vertex("")
        self._grow(self.root, shape, Counter())
        self.nodes = [vertex for vertex in self.root.subtree if vertex.type == "node"]
        self.units = [
            Vertex(kind, size=size, subtree=[self.nodes[n] for n in served])
            for kind, size, served in channels
        ]
        self.channelled = {unit.type for unit in self.units}
        for kind in self.channelled:
            self._supply(kind)
        self.inside = {vertex.type for vertex in self.root.subtree if vertex.node} - {"node"}
        self.pools = {vertex.type for vertex in self.root.subtree if vertex.size}

    def _grow(self, parent, shape, numbered):
        parent.subtree.append(parent)
        for entry in shape:
            for _ in range(1 if "unit" in entry else entry["count"]):
                size = entry["count"] if "unit" in entry else None
                vertex = Vertex(entry["type"], numbered[entry["type"]], size, parent.node)
                numbered[entry["type"]] += 1
                if vertex.type == "node":
                    vertex.node = vertex
                self._grow(vertex, entry.get("with", ()), Counter() if vertex.type == "node" else numbered)
                parent.subtree += vertex.subtree

    def _supply(self, kind):
        """A node with no limit of its own can draw whatever its path lets through."""
        units = [unit for unit in self.units if unit.type == kind]
        for number, unit in enumerate(units):
            unit.id = number
        for node in self.nodes:
            if any(node in unit.subtree for unit in units) and all(v.type != kind for v in node.subtree):
                pool = Vertex(kind, 0, 99, node)
                pool.subtree.append(pool)
                for vertex in [vertex for vertex in self.root.subtree if node in vertex.subtree]:
                    vertex.subtree.append(pool)

    def holding(self, R, whole_if_plain):
        """Read what a job holds from its R, as a document."""
        held = Holding()
        listed = set()
        for entry in R["execution"]["R_lite"]:
            for rank in expand(entry["rank"]):
                held.nodes.add(self.nodes[rank])
                listed |= self._named(self.nodes[rank], entry["children"])
        ordered = sorted(held.nodes, key=lambda node: node.id)
        if "scheduling" not in R and whole_if_plain:
            held.taken = {vertex for node in ordered for vertex in node.subtree}
        for entry in R.get("scheduling", {}).get("holds", ()):
            for node in [ordered[index] for index in expand(entry["nodes"])] if "nodes" in entry else [None]:
                held.taken |= set(node.subtree) if entry.get("whole") else set()
                held.taken |= self._named(node, entry.get("exclusive", {}))
                held.shared |= self._named(node, entry.get("shared", {})) - {node}
                for kind, amounts in entry.get("pools", {}).items():
                    for ids, amount in amounts:
                        held.drawn += dict.fromkeys(self._named(node, {kind: ids}), amount)
        held.taken |= {below for vertex in listed - held.shared for below in vertex.subtree}
        return held

    def _named(self, node, ids):
        if units := {unit for unit in self.units if unit.id in expand(ids.get(f"channel:{unit.type}", ""))}:
            return units
        vertices = (node or self.root).subtree
        return {v for v in vertices if v.node is node and v.id in expand(ids.get(v.type, ""))}


def expand(ids):
    bounds = [[int(end) for end in item.split("-")] for item in ids.split(",") if item]
    return [number for ends in bounds for number in range(ends[0], ends[-1] + 1)]


def vertices_of(request):
    for entry in request:
        yield entry
        yield from vertices_of(entry.get("with", ()))


class Oracle:
    """`others` are the holdings of running jobs, and `usable` the nodes that are up and allowed."""

    def __init__(self, cluster, others, usable):
        self.cluster, self.others, self.usable = cluster, others, set(usable)
        self.taken = {vertex for other in others for vertex in other.taken}

    def fits(self, request):
        self.within = None
        return next(self._holdings(request), None) is not None

    def can_give(self, request, holding):
        """Whether some way to satisfy the request holds just this."""
        self.within = holding
        return any(found == holding for found in self._holdings(request))

    def _holdings(self, request):
        todo = [(entry, self.cluster.root, (), False, None) for entry in request]
        for picks, demands in self._assign(todo, [], []):
            for drawn in self._draw(demands, picks, Counter()):
                taken = {vertex for pick in picks if pick.exclusive for vertex in pick.vertex.subtree}
                shared = {pick.vertex for pick in picks if pick.alone or pick.vertex.type == "gpu"}
                shared -= set(self.cluster.nodes)
                nodes = {vertex.node for vertex in (*taken, *drawn, *(pick.vertex for pick in picks))}
                charged = self._charges(drawn)
                if any(
                    charged[unit] + sum(other.drawn[unit] for other in self.others) > unit.size
                    for unit in charged
                ):
                    continue
                drawn = Counter({pool: amount for pool, amount in drawn.items() if pool not in taken})
                yield Holding(taken, shared - taken, drawn + charged, nodes - {None})

    def _charges(self, drawn):
        return Counter(
            unit
            for pool in drawn.elements()
            for unit in self.cluster.units
            if unit.type == pool.type and pool.node in unit.subtree
        )

    def _assign(self, todo, picks, demands):
        """A `seat` is None, or else the node of a slot that names none, or "unchosen"."""
        if not todo:
            yield picks, demands
            return
        (entry, scope, above, default, seat), rest = todo[0], todo[1:]
        kind, below = entry["type"], entry.get("with", [])
        if kind == "seat":
            for node in scope.subtree:
                if node.type == "node" and self._allows(pick := Pick(node, False, above, False), picks):
                    more = [(child, scope, above, default, node) for child in below]
                    yield from self._assign(more + rest, [*picks, pick], demands)
        elif kind == "slot":
            default = entry.get("exclusive", True)
            nodeless = not scope.node and all(child["type"] != "node" for child in vertices_of(below))
            if nodeless and (seat is None or self._spans(below)):
                one = self._seated(below, scope, above, default, must=True)
            else:
                one = [(child, scope, above, default, seat) for child in below]
            yield from self._assign(one * entry["count"] + rest, picks, demands)
        else:
            if isinstance(seat, Vertex) and kind in self.cluster.inside:
                scope = seat
            if kind in self.cluster.channelled and not scope.node:
                return
            if kind in self.cluster.pools:
                yield from self._assign(rest, picks, demands + [(kind, scope, above)] * entry["count"])
            else:
                yield from self._choose((entry, scope, above, default, seat), rest, picks, demands)

    def _choose(self, item, rest, picks, demands):
        entry, scope, above, default, seat = item
        kind, below = entry["type"], entry.get("with", [])
        candidates = [
            vertex
            for vertex in scope.subtree[1:]
            if vertex.type == kind and ("id" not in entry or vertex.id in expand(entry["id"]))
        ]
        for vertices in combinations(candidates, entry["count"]):
            chosen, more = list(picks), []
            for vertex in vertices:
                pick = Pick(vertex, entry.get("exclusive", default), above, kind == "node" or not below)
                if not self._allows(pick, chosen):
                    break
                chosen.append(pick)
                if seat and not vertex.node:
                    more += self._seated(below, vertex, (*above, pick), default, must=False)
                else:
                    more += [(child, vertex, (*above, pick), default, None) for child in below]
            else:
                yield from self._assign(more + rest, chosen, demands)

    def _seated(self, below, scope, above, default, must):
        if any(self._is_inside(child) for child in below) or (must and not self._has_nodes(below, default)):
            return [({"type": "seat", "with": below}, scope, above, default, None)]
        return [(child, scope, above, default, "unchosen") for child in below]

    def _is_inside(self, entry):
        is_slot = entry["type"] == "slot"
        return not self._spans(entry["with"]) if is_slot else entry["type"] in self.cluster.inside

    def _spans(self, request):
        return any(entry["type"] == "rack" for entry in vertices_of(request))

    def _has_nodes(self, request, default):
        return any(
            entry["type"] == "slot"
            or entry["type"] in self.cluster.inside
            or (entry["type"] == "rack" and entry.get("exclusive", default))
            or self._has_nodes(entry.get("with", ()), default)
            for entry in request
        )

    def _allows(self, pick, picks):
        vertex = pick.vertex
        reach = vertex.subtree if pick.exclusive else [vertex]
        if vertex in self.taken or any(part.node and part.node not in self.usable for part in reach):
            return False
        if pick.exclusive and any(other.touches(part) for other in self.others for part in reach):
            return False
        if self.within and pick.exclusive and vertex not in self.within.taken:
            return False
        if self.within and vertex.node and vertex.node not in self.within.nodes:
            return False
        return not any(
            (pick.alone and other.alone and other.vertex is vertex)
            or (other.exclusive and vertex in other.vertex.subtree and other not in pick.above)
            or (pick.exclusive and other.vertex in reach)
            for other in picks
        )

    def _draw(self, demands, picks, drawn):
        """Draw one unit at a time."""
        if not demands:
            yield drawn
            return
        kind, scope, above = demands[0]
        fenced = {v for pick in picks if pick.exclusive and pick not in above for v in pick.vertex.subtree}
        for pool in scope.subtree:
            if pool.type != kind or pool in fenced or pool in self.taken:
                continue
            if self.within and pool not in self.within.taken and drawn[pool] == self.within.drawn[pool]:
                continue
            used = drawn[pool] + sum(other.drawn[pool] for other in self.others)
            if used < pool.size and (not pool.node or pool.node in self.usable):
                yield from self._draw(demands[1:], picks, drawn + Counter([pool]))
