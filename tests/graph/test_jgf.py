"""Pools, walkers, and JGF in and out."""

import json

import pytest
from graphs import edge, jgf, powered
from matching import inventory

from pureflux.formats import idset
from pureflux.formats.errors import FormatError
from pureflux.formats.resource_set import ResourceSet
from pureflux.graph import cluster
from pureflux.graph.expansion import Expansion
from pureflux.graph.model import Graph
from pureflux.graph.pools import ResourceGraph
from pureflux.graph.walker import walk


def exported(resources):
    return Expansion(Graph(ResourceSet.decode(resources.encode()))).to_document()


def units(resources):
    found = Graph(resources).channels.units
    return sorted((unit.type, unit.name, unit.size, idset.encode(unit.nodes)) for unit in found)


@pytest.fixture
def pools():
    return {pool.key: pool for pool in ResourceGraph(powered()["graph"])}


def test_base_data_has_the_defaults_of_rfc_4(pools):
    top, pdu, watts = pools["top"], pools["pdu1"], pools["w0"]
    assert (top.uuid, top.basename, top.name, top.id, top.properties) == (
        "0b0e",
        "cluster",
        "site",
        None,
        {"room": "B2"},
    )
    assert (pdu.name, pdu.size, pdu.unit, pdu.state, top.state) == ("pdu1", 1, "", "degraded", "up")
    assert (watts.name, watts.size, watts.unit) == ("power", 1, "KW")
    assert len({pool.uuid for pool in pools.values()}) == len(pools)


def test_tags_and_states_are_serialized_with_a_subset():
    graph = ResourceGraph(powered()["graph"])
    rack = graph.roots[0].children()[2]
    rack.tag("owner", "ann")
    rack.untag("hot")
    rack.state = "failing"
    (root,) = ResourceGraph(json.loads(json.dumps(graph.to_jgf([rack, *rack.children()])))).roots
    assert (root.name, root.tags, root.state) == ("rack2", {"owner": "ann"}, "failing")
    assert [pool.name for pool in root.children()] == ["node4", "node5"]


def test_a_walk_prunes_before_and_evaluates_after(pools):
    visits = []

    def prune(pool):
        visits.append(f"+{pool.key}")
        return pool.is_node

    def evaluate(pool):
        visits.append(f"-{pool.key}")
        return {"node": pool.id, "pdu": 3}.get(pool.type)

    found = walk(pools["r1"], prune=prune, evaluate=evaluate)
    assert " ".join(visits) == "+r1 +n2 -n2 +n3 -n3 +pdu1 -pdu1 -r1"
    assert [(score, pool.key) for score, pool in found.scored()] == [(3, "n3"), (3, "pdu1"), (2, "n2")]


def test_a_walk_keeps_to_its_subsystem_in_either_direction(pools):
    assert [pool.key for pool in walk(pools["pdu1"], "power", evaluate=lambda pool: pool.rank)] == [
        "n5",
        "n3",
        "n1",
    ]
    above = walk(pools["n2"], "power", upward=True, evaluate=lambda pool: 0)
    assert [pool.key for pool in above] == ["panel", "pdu0", "n2"]
    assert [(each.target.key, each.relationship) for each in pools["n2"].edges("power")] == [
        ("pdu0", "draws_from")
    ]


def test_a_long_cycle_is_walked_once_and_carries_nothing():
    ring = [(str(n), None, "switch", {"size": 5, "unit": "GB/s"}) for n in range(3000)]
    links = [edge(str(n), str((n + 1) % 3000), "net") for n in range(3000)]
    document = jgf(("n", None, "node", {}), *ring, edges=[*links, edge("0", "n", "net")])
    start = list(ResourceGraph(document["graph"]))[1]
    assert len(walk(start, "net", evaluate=lambda pool: 1)) == 3001
    assert units(cluster.from_document(document)) == []


def test_a_file_comes_out_as_it_went_in():
    document = powered() | {"comment": "kept"}
    assert exported(cluster.from_document(document)) == document
    in_fluxions_r = cluster.from_document(powered()).replace(scheduling=powered())
    assert exported(in_fluxions_r) == powered()
    assert units(in_fluxions_r) == units(cluster.from_document(document))


def test_pools_beside_a_unit_add_up_to_its_size():
    assert units(cluster.from_document(powered())) == [
        ("power", "panel", 1000, "0-5"),
        ("power", "pdu0", 600, "0,2,4"),
        ("power", "pdu1", 600, "1,3,5"),
    ]


@pytest.mark.parametrize("order", [1, -1])
def test_conduits_are_read_in_either_direction(order):
    pairs = [("fs", "switch"), ("switch", "a"), ("fs", "b")]
    document = jgf(
        ("a", None, "node", {}),
        ("b", None, "node", {}),
        ("fs", None, "pfs", {"size": 2, "unit": "KB/s"}),
        ("switch", None, "switch", {"size": 700, "unit": "B/s"}),
        edges=[edge(*pair[::order], "io", "CONDUIT_OF") for pair in pairs],
    )
    assert units(cluster.from_document(document)) == [("io", "pfs", 2048, "0-1"), ("io", "switch", 700, "0")]


def test_a_shape_is_written_with_its_base_data_and_read_back():
    node = "node=2{ssd}/[socket=2/core=2;memory=4{unit:GB}]"
    given = inventory(f"[power=1{{unit:kW}}/rack=2/power=600{{unit:W}}/{node};licence=2{{unit:seat}}]")
    document = exported(given)
    required = {"type", "uuid", "basename", "name", "id", "properties", "size", "unit"}
    assert all(required <= vertex["metadata"].keys() for vertex in document["graph"]["nodes"])
    assert len(document["graph"]["nodes"]) == 1 + 2 + 1 + 4 * 8 + 3
    again = cluster.from_document(document)
    assert again.replace(scheduling=None) == given.replace(scheduling=None)
    assert units(again) == units(given)
    assert units(given)[1] == ("power", "power1", 600, "0-1")
    assert cluster.description_of(again).kinds == cluster.description_of(given).kinds


def test_only_what_r_has_is_written():
    whole = cluster.from_document(powered())
    again = cluster.from_document(exported(whole.restrict(0b110).replace(scheduling=whole.scheduling)))
    assert again.nodelist == "node[1-2]"
    assert [unit[1:] for unit in units(again)] == [
        ("panel", 1000, "0-1"),
        ("pdu0", 600, "1"),
        ("pdu1", 600, "0"),
    ]


def test_a_damaged_source_is_refused():
    resources = cluster.from_document(powered())
    resources.scheduling["graph"]["source"] = "AAAA"
    with pytest.raises(FormatError, match=r"scheduling\.graph\.source"):
        exported(resources)


def test_the_command_shows_drained_nodes_and_new_properties(start, tmp_path):
    (tmp_path / "graph.json").write_text(json.dumps(powered()))
    flux = start("--cluster=graph.json")
    assert json.loads(flux("resource", "graph")) == powered()
    flux("resource", "drain", "1")
    flux("resource", "add-property", "2", "fast")
    pools = {pool.key: pool for pool in ResourceGraph(json.loads(flux("resource", "graph"))["graph"])}
    assert (pools["n0"].state, pools["n1"].state, pools["n2"].properties) == ("up", "down", {"fast": ""})
