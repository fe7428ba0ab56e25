"""Where jobs go when there is a choice, and channelled pools."""

import itertools
import json
import random
from pathlib import Path

import pytest
from graphs import powered
from matching import inventory, jobspec

from pureflux.formats import idset, slotmap
from pureflux.formats.resource_set import ResourceSet
from pureflux.graph import cluster
from pureflux.sched import short_units
from pureflux.sched.allocator import Allocator
from pureflux.sched.errors import Refusal, Unsatisfiable
from pureflux.sched.placement_config import Placement
from pureflux.sched.subgraph import subgraph

EXAMPLE = Path(__file__).parents[2] / "examples/placement.py"
TWO_SOCKETS = "socket=2/[core=4;gpu;memory=4{unit:GB}]"
POWERED = "power=1{unit:kW}/rack=2/power=600{unit:W}/node=3/core=2"


class Books(Allocator):
    def __init__(self, resources):
        super().__init__(inventory(resources) if isinstance(resources, str) else resources)
        self._ids = itertools.count()

    def run(self, shape, ranks=None, **system):
        constraints = {"constraints": {"ranks": [ranks]}} if ranks else {}
        request = self.matcher.admit(jobspec(shape, **constraints, **system))
        return self.allocate(next(self._ids), request, 0.0, 1.0)

    def ranks(self, shape, **system):
        return idset.encode(self.run(shape, **system).ranks)


def drawing(watts, nodes=1):
    return f"node={nodes}/[slot/core;power={watts}{{unit:W}}]"


def test_a_slot_keeps_to_one_socket():
    books = Books(f"node/{TWO_SOCKETS}")
    books.run("slot/core=3")
    found = books.run("slot/[core=2;gpu;memory=1{unit:GB}]")
    assert found.summary() == "rank0/core[4-5],gpu1"
    assert found.scheduling["holds"][0]["pools"] == {"memory": [["1", 1 << 30]]}
    assert books.run("slot/core=3").summary() == "rank0/core[3,6-7]"


def test_each_slot_has_the_gpu_of_its_own_socket():
    shape = "node/slot=2/[core=2;gpu]"
    slots = slotmap.slots(jobspec(shape), Books(f"node/{TWO_SOCKETS}").run(shape))
    assert [(slot.parts[0].cores, slot.parts[0].gpus) for slot in slots] == [(0b11, 0b01), (0b110000, 0b10)]


def test_memory_beside_a_slot_follows_its_cores():
    books = Books(f"node/{TWO_SOCKETS}")
    books.run("node/[slot/core;memory=4{unit:GB}]")
    assert books.run("node/[slot/core;memory=1{unit:GB}]").summary() == "rank0/core4"


def test_another_node_is_better_than_two_sockets():
    books = Books(f"node=2/{TWO_SOCKETS}")
    books.run("slot=2/core=3")
    assert books.run("slot/core=2").summary() == "rank1/core[0-1]"
    assert books.run("slot/core=5").summary() == "rank1/core[2-6]"


def test_slots_that_would_fill_gaps_under_two_switches_go_under_one():
    books = Books("switch=2/node=2/core=4")
    books.run("node=2/slot/core=3", "0,2")
    assert books.ranks("slot=2/core") == "0-1"


@pytest.mark.parametrize("shape", ["slot={}/node", "slot={}/core=2", "[slot={}/core=2;licence]"])
def test_a_job_spans_the_fewest_switches(shape):
    rng = random.Random(1)
    for _ in range(40):
        books = Books("[row=2/switch=3/node=4/core=2;licence=9{unit:seat}]")
        busy = rng.sample(range(24), rng.randint(1, 16))
        books.run(f"node={len(busy)}/slot/core", ",".join(map(str, sorted(busy))))
        wanted = rng.randint(2, 24 - len(busy))
        idle = sorted((4 - sum(rank // 4 == switch for rank in busy) for switch in range(6)), reverse=True)
        fewest = 1 + sum(total < wanted for total in itertools.accumulate(idle))
        assert len({rank // 4 for rank in idset.ids(books.run(shape.format(wanted)).ranks)}) == fewest


def test_spread_takes_the_emptiest_nodes_evenly():
    books = Books("node=3/core=4")
    assert [books.ranks("slot/core") for _ in range(2)] == ["0", "0"]
    assert [books.ranks("slot/core", placement="spread") for _ in range(3)] == ["1", "2", "1"]
    assert books.run("slot=4/core", placement="spread").summary() == "rank[0-1]/core2 rank2/core[1-2]"


def test_the_default_placement_can_be_configured():
    books = Books("node=2/core=4")
    books.matcher.set_placement(Placement("spread"))
    assert (books.ranks("slot=2/core"), books.ranks("slot=2/core", placement="pack")) == ("0-1", "0")
    with pytest.raises(Refusal, match="no placement 'wide'; use one of pack, spread"):
        books.run("slot/core", placement="wide")


def test_power_is_charged_along_its_path_restored_and_freed():
    books = Books(POWERED)
    first = books.run(drawing(300, 3))
    assert idset.encode(first.ranks) == "0-1,3"
    restarted = Books(POWERED)
    restarted.restore({99: ResourceSet.decode(first.encode())})
    for each, jobid in ((books, 0), (restarted, 99)):
        assert each.run(drawing(101)) is None
        why = short_units.explain(each.matcher.admit(jobspec(drawing(101))), each.usage, each.up)
        assert why == "needs 101 W of power, but power0 can carry only 100 W of power more"
        assert each.ranks(drawing(100)) == "3"
        each.free(jobid)
        assert each.ranks(drawing(600)) == "0"


def test_a_whole_node_is_charged_only_what_it_asks_for():
    books = Books(POWERED)
    assert books.run("slot/node").scheduling is None
    held = books.run("slot/node/[core;power=200{unit:W}]").scheduling["holds"]
    assert held[-1] == {"pools": {"channel:power": [["0,2", 200]]}}


@pytest.mark.parametrize(
    ("shape", "ranks", "message"),
    [
        (drawing(300, 4), None, "needs 1200 W of power, but power0 can carry only 1000 W"),
        (drawing(300, 3), "0-2", "needs 900 W of power, but power1 can carry only 600 W"),
        (drawing(700), None, "700 W of power on one node, but power1, power2 each can carry only 600 W"),
        ("rack/" + drawing(300, 3), None, "900 W of power through power1, which can carry only 600 W"),
        ("[slot/core;power=1]", None, "ask for it below a node"),
        ("node/[slot/core;power=1{unit:GB}]", None, "counts it in W"),
    ],
)
def test_a_refusal_names_the_unit_that_is_short(shape, ranks, message):
    with pytest.raises(Unsatisfiable, match=message):
        Books(POWERED).run(shape, ranks)


def test_a_wide_job_is_dealt_over_many_units_without_a_search():
    books = Books("power=1{unit:MW}/rack=256/power=1{unit:kW}/node=8/core")
    assert books.run(drawing(300, 768)).nnodes == 768
    assert books.run(drawing(101)) is None
    with pytest.raises(Unsatisfiable, match="power1"):
        books.run(drawing(300, 769))


def test_a_child_instance_has_its_jobs_share_of_each_unit():
    books = Books(POWERED)
    books.run("slot=2/node/[core;power=200{unit:W}]")
    books.run("slot/node")
    child = Books(subgraph(books.graph, books.allocations[0]))
    assert child.run(drawing(350))
    assert child.run(drawing(51)) is None
    with pytest.raises(Unsatisfiable, match="0 of that type"):
        Books(subgraph(books.graph, books.allocations[1])).run(drawing(1))


def test_the_example_policy_balances_units_and_takes_hot_racks_last():
    books = Books(cluster.from_document(powered()))
    books.matcher.set_placement(Placement("cool", {"cool": str(EXAMPLE)}))
    assert [books.ranks("slot/core") for _ in range(9)] == list("010123234")


@pytest.mark.parametrize(
    "body", ["1 / 0", "raise SystemExit", "return []", "return walk(graph.roots, evaluate=str)"]
)
def test_a_policy_that_fails_refuses_that_job_alone(tmp_path, body):
    (tmp_path / "bad.py").write_text(f"from pureflux.graph.walker import walk\ndef rank(graph, job): {body}")
    books = Books("node=2/core=2")
    books.matcher.set_placement(Placement(policies={"bad": f"{tmp_path}/bad.py:rank"}))
    with pytest.raises(Refusal, match="the placement policy bad failed"):
        books.run("slot/core", placement="bad")
    assert books.run("slot=4/core")


def test_policies_and_channels_in_an_instance(start, tmp_path):
    (tmp_path / "graph.json").write_text(json.dumps(powered()))
    (tmp_path / "bad.py").write_text("def place(graph, job): raise KeyError('oops')")
    policies = [f"--conf=placement.policies.cool={EXAMPLE}", "--conf=placement.policies.bad=bad.py"]
    flux = start("--cluster=graph.json", *policies)
    assert "policy bad failed: KeyError('oops')" in flux.refused("run", "-S", "placement=bad", "true")
    first = flux("submit", "--wait-event=start", f"--resources-shape={drawing(600)}", "sleep", "600")
    second = flux("submit", "--wait", "-S", "placement=cool", "true")
    assert flux("jobs", "-no", "{nodelist}", second) == "node1"
    flux("module", "reload", "sched")
    third = flux("submit", "--wait-event=priority", f"--resources-shape={drawing(500)}", "true")
    assert "panel can carry only 400 W" in flux("job", "why", third)
    flux("cancel", first)
    flux("job", "status", third)
