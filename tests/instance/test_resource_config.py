"""The [resource] table, and the check of hardware against it."""

import json

import pytest

from pureflux.broker.membership import Membership
from pureflux.formats import shape
from pureflux.formats.errors import FormatError
from pureflux.graph import cluster
from pureflux.instance import config_sources, resource_config
from pureflux.instance.verification import Verifier


def section(**table):
    return config_sources.combine([("test", {"resource": table})]).config.resource


def declared(*entries, brokers=None, **more):
    return resource_config.declared(section(config=list(entries), **more), brokers)


def test_entries_add_up_and_follow_the_order_of_the_brokers():
    found = declared(
        {"hosts": "b,a", "cores": "0-1"},
        {"hosts": "a", "cores": "4", "gpus": "1", "properties": ["ssd"]},
        {"hosts": "c", "shape": "socket=2/core=2"},
        {"hosts": "c", "shape": "memory=4{unit:GB}", "properties": ["ssd"]},
        brokers=["a", "b", "c", "c"],
    )
    assert found.summary() == "rank0/core[0-1,4],gpu1 rank1/core[0-1] rank[2-3]/core[0-3]"
    assert found.properties == {"ssd": 0b1101}
    graph = cluster.description_of(found)
    assert [(node.count, [part.type for part in graph.kinds[node.kind]]) for node in graph.tree] == [
        (2, []),
        (2, ["socket", "memory"]),
    ]


def test_unverified_names_need_not_be_the_brokers():
    found = declared({"hosts": "fake[0-1]", "cores": "0"}, brokers=["real", "real"], noverify=True)
    assert found.hosts == ("fake0", "fake1")


def test_a_file_is_reranked_by_host_and_keeps_its_graph(tmp_path):
    given = cluster.inventory(shape.parse("[node{big}/socket/core=4;node/core]"), ["b", "a"])
    (path := tmp_path / "R").write_bytes(b"\xef\xbb\xbf" + given.encode())
    found = resource_config.declared(section(path=str(path)), ["a", "b"])
    assert (found.summary(), found.properties) == ("rank0/core0 rank1/core[0-3]", {"big": 0b10})
    assert found.scheduling == given.scheduling
    path.write_text(json.dumps(given.scheduling))
    assert declared({"hosts": "a,b", "cores": "0"}, scheduling=str(path)).scheduling == given.scheduling


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"hosts": "n[0-2]", "cores": "0"}, r"resource.config: .* no broker on n2; .* n\[0-1\]"),
        ({"hosts": "n0", "cores": "0"}, "resource.config: nothing is said of n1; add it"),
        ({"hosts": "n[0-1]", "gpus": "0"}, r"no cores are given for n\[0-1\]; add some"),
        ({"hosts": "n[0-1", "cores": "0"}, r"resource.config\[0\].hosts: hostlist"),
        ({"hosts": "n0", "cores": "all"}, r"resource.config\[0\].cores of n0: invalid idset"),
        ({"hosts": "n0", "cores": 8}, r"resource.config\[0\].cores: Expected `str`"),
        ({"hosts": "n0", "core": "0"}, "did you mean.*cores"),
        ({"hosts": "n0", "properties": ["a|b"]}, "properties of n0: invalid property"),
        ({"hosts": "n0", "shape": "node/core"}, "shape of n0: describe only the inside"),
        ({"hosts": "n0", "shape": "core=2+"}, "shape of n0: the count of core"),
    ],
)
def test_a_mistake_is_named(entry, message):
    with pytest.raises(FormatError, match=message):
        declared(entry, brokers=["n0", "n1"])


@pytest.mark.parametrize(
    ("machine", "settings", "fault"),
    [
        ("[core=4;gpu;memory=7900{unit:MB}]", {"verify": True}, None),
        ("[core=8;memory=16{unit:GB}]", {}, None),
        ("[core=2;memory=8{unit:GB}]", {}, "missing resources: core[2-3]"),
        ("[core=4;memory=4{unit:GB}]", {}, "missing resources: memory (4096 MB of 8192 MB)"),
        ("[core=5;memory=8{unit:GB}]", {"verify": {}}, "missing resources: gpu0; extra resources: core4"),
        ("[core=2;gpu;memory=8{unit:GB}]", {"verify": {"core": "allow-missing"}}, None),
        ("core", {"verify": True, "noverify": True}, None),
    ],
)
def test_hardware_is_compared_with_its_description(machine, settings, fault):
    expected = declared({"hosts": "n[0-2]", "shape": "[socket=2/core=2;gpu;memory=8{unit:GB}]"})
    membership = Membership()
    membership.update(0b111, 0b111, 0, {json.dumps(shape.parse(f"node/{machine}")[0]): 0b111})
    assert Verifier(section(**settings), expected, membership)(0b110) == ({fault: 0b110} if fault else {})
