"""flux resource tree, and the types that flux resource list adds to flux-core's."""

import json

CLUSTER = "--cluster=[rack=2/node=2/[core=2;memory=8{unit:GB}];licence=3{unit:seat}]"


def busy(start):
    instance = start(CLUSTER)
    shape = "[node{id:node0}/slot/[core=2;memory=512{unit:MB}];licence=2{unit:seat}]"
    instance("job", "wait-event", instance("submit", f"--resources-shape={shape}", "sleep", "600"), "alloc")
    instance("resource", "drain", "3")
    return instance


def test_list_counts_every_type(start):
    instance = busy(start)
    assert [line.split() for line in instance("resource", "list").splitlines()] == [
        ["STATE", "NNODES", "NCORES", "NGPUS", "NODELIST", "LICENCE(seat)", "MEMORY(GB)", "RACK"],
        ["free", "2", "4", "0", "node[1-2]", "1", "23.5", "1"],
        ["allocated", "1", "2", "0", "node0", "2", "0.5", "1"],
        ["down", "1", "2", "0", "node3", "0", "8", "0"],
    ]
    assert instance("resource", "list", "-s", "free,all", "-no", "{memory} {licence}") == "32 3"
    assert instance("resource", "list", "-s", "free", "-i", "0", "-no", "{memory} {licence}") == "7.5 0"


def test_tree_folds_what_is_alike(start):
    instance = busy(start)
    assert instance("resource", "tree").splitlines() == [
        "cluster: 1 of 4 nodes in use",
        "├── 1 rack (0): 1 in use",
        "│   ├── 1 node (node0): 1 in use",
        "│   │   ├── 2 core: 2 in use",
        "│   │   └── 8 GB memory: 0.5 in use",
        "│   └── 1 node (node1)",
        "│       ├── 2 core",
        "│       └── 8 GB memory",
        "├── 1 rack (1)",
        "│   ├── 1 node (node2)",
        "│   │   ├── 2 core",
        "│   │   └── 8 GB memory",
        "│   └── 1 node (node3): down",
        "│       ├── 2 core",
        "│       └── 8 GB memory",
        "└── 3 seat licence: 2 in use",
    ]
    assert "rack (0)" not in instance("resource", "tree", "-i", "node2")
    assert "no node has" in instance.refused("resource", "tree", "-i", "9")


def test_a_large_plain_cluster_is_short_and_has_no_more_columns(start):
    instance = start("--cluster=node=16384/core=64")
    assert instance("resource", "tree").splitlines()[1:] == [
        "└── 16384 node (node[0-16383])",
        "    └── 1048576 core",
    ]
    assert instance("resource", "list").splitlines()[0] == "STATE NNODES  NCORES NGPUS NODELIST"


def test_odd_names_of_types_stay_text(start, tmp_path):
    kinds = ["cluster", "node", "core", "state", "a{b}\x1b[2J"]
    vertices = [{"id": str(n), "metadata": {"type": kind, "id": 0}} for n, kind in enumerate(kinds)]
    edges = [{"source": str(min(n - 1, 1)), "target": str(n)} for n in range(1, len(kinds))]
    (tmp_path / "odd.json").write_text(json.dumps({"graph": {"nodes": vertices, "edges": edges}}))
    instance = start("--cluster=odd.json")
    assert r"1 a{b}\x1b[2J" in instance("resource", "tree")
    assert r"A{B}\x1b[2J" in instance("resource", "list")
    assert instance("resource", "list", "-s", "all", "-no", "{state} {state_} {a_b___2J}") == "all 1 1"


def test_a_channel_is_counted_at_its_units_and_named_when_it_is_short(start, tmp_path):
    kinds = ["cluster", "node", "node", "core", "core"]
    vertices = [{"id": n, "metadata": {"type": kind, "name": f"{kind}{n}"}} for n, kind in enumerate(kinds)]
    vertices.append({"id": 5, "metadata": {"type": "pdu", "name": "pdu0", "size": 500, "unit": "W"}})
    power = {"subsystem": "power", "relationship": "supplies_to"}
    edges = [{"source": source, "target": target} for source, target in [(0, 1), (0, 2), (1, 3), (2, 4)]]
    edges += [{"source": 5, "target": node, "metadata": power} for node in (1, 2)]
    (tmp_path / "power.json").write_text(json.dumps({"graph": {"nodes": vertices, "edges": edges}}))
    instance = start("--cluster=power.json")
    submit = ["submit", "--resources-shape=slot/[core;power=300]", "sleep", "600"]
    instance("job", "wait-event", instance(*submit), "alloc")
    assert "but pdu0 can carry only 200 W of power more" in instance("job", "why", instance(*submit))
    assert instance("resource", "list", "-s", "free", "-no", "{power}") == "200"
    assert [line for line in instance("resource", "tree").splitlines() if "power" in line] == [
        "└── 500 W power (pdu0): 300 in use"
    ]
