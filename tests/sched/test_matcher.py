import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st
from matching import inventory, jobspec

from pureflux.formats import idset, slotmap
from pureflux.formats.resource_set import ResourceSet
from pureflux.sched.allocator import Allocator
from pureflux.sched.errors import Refusal, Undecided, Unsatisfiable
from pureflux.sched.tally import Tally

SITE = "cluster=2/switch=2/node=8{amd}/[socket=2/core=16;gpu=4;memory=256{unit:GB};ib10g]"
HUGE = "switch=1024/node=16/[socket=2/core=32;gpu=4;memory=256{unit:GB}]"
#: It needs 4004 of 4040 cores, but only 100 of each node can be used, since every size is even.
HARD_CLUSTER = "node=40/core=101"
HARD = "[" + ";".join(f"slot=13{{s{cores}}}/core={cores}" for cores in range(18, 40, 2)) + "]"


class Site:
    def __init__(self, shape):
        self.inventory = inventory(shape) if isinstance(shape, str) else shape
        self.allocator = Allocator(self.inventory)
        self.held = {}
        self._ids = itertools.count()

    def take(self, request, now=1.0, **system):
        spec = jobspec(request, **system)
        jobid = next(self._ids)
        if resources := self.allocator.allocate(
            jobid, self.allocator.matcher.admit(spec), spec.duration, now
        ):
            resources = self.held[jobid] = ResourceSet.decode(resources.encode())
        return resources

    def summary(self, request, **system):
        resources = self.take(request, **system)
        return resources and resources.summary()

    def free(self, jobid):
        self.allocator.free(jobid)
        del self.held[jobid]

    def restart(self):
        self.allocator = Allocator(self.inventory)
        self.allocator.restore(self.held)


@pytest.mark.parametrize(
    ("request_", "nodes", "cores", "slots"),
    [
        ("slot=4/node", 4, 128, 4),
        ("slot=3-30/node", 30, 960, 30),
        ("slot=4/node{-x}/socket=2+/core=4+", 4, 128, 4),
        ("slot=4/node/socket=2/core=4", 4, 128, 4),
        ("[cluster/slot=2{a}/node/[memory=4{unit:GB};ib10g];switch/slot=2{b}/node/core=2]", 4, 128, 4),
        ("cluster=2/slot/node=1+{-x}/core=30", 32, 960, 2),
        ("switch=3/slot/node=1+{-x}/core", 24, 24, 3),
        ("slot=4,9,16,25/node", 25, 800, 25),
        ("slot=10/core=2", 1, 20, 10),
        ("node/[slot=10{a}/[core;memory=4{unit:GB}];slot{b}/[core=6;memory=24{unit:GB}]]", 1, 16, 11),
        ("slot=10/[memory=2+{unit:GB};core]", 10, 10, 10),
        ("slot=2/node/memory=4+{unit:GB}", 2, 64, 2),
    ],
)
def test_the_use_cases_of_rfc_14(request_, nodes, cores, slots):
    resources = Site(SITE).take(request_)
    assert (resources.nnodes, resources.ncores, resources.nslots) == (nodes, cores, slots)
    assert len(slotmap.slots(jobspec(request_), resources)) == slots


@pytest.mark.parametrize(
    ("cluster", "request_", "expected"),
    [
        ("node=2/core=4", "slot=3/core=2", "rank0/core[0-3] rank1/core[0-1]"),
        ("node=2/[core=4;gpu]", "node{x}/slot/core", "rank0/core[0-3],gpu0"),
        ("node=3/core=4", "[node/slot{a}/core;node/slot{b}/core]", "rank[0-1]/core0"),
        ("node/socket=2/core=4", "slot=2/socket{-x}/core=3", "rank0/core[0-2,4-6]"),
        ("node/socket/core=4", "slot=2/socket{-x}/core=2", "rank0/core[0-3]"),
        ("node/socket=2/core=4", "slot/socket/core", "rank0/core[0-3]"),
        ("rack=2/node=2/core", "slot/rack", "rank[0-1]/core0"),
        ("node=3/core=4", "node=1+/slot=1+/core=2-4:2:*", "rank[0-2]/core[0-3]"),
        ("[node/core=8;node/core=2]", "node=1+/slot=1+/core", "rank[0-1]/core[0-1]"),
        ("node=4/core=4", 'node{id:"node[2-3]"}/slot/core=2{id:"core[1,3]"}', "rank2/core[1,3]"),
        ("node=4/core", 'slot/node{id:"3-99999999999"}', "rank3/core0"),
        ("node/[core;gpu]", "slot/gpu", "rank0/gpu0"),
        ("node/[core;memory{unit:GB}]", "slot/memory=1024{unit:mib}", "rank0"),
        ("[node/core;licence=2{unit:seat}]", "slot=1+/licence{unit:Seat}", "rank0"),
        ("node/socket=2/[core;memory=4{unit:GB}]", "slot/[core;memory=7]", "rank0/core0"),
        ("node/gpu=2/vram=8{unit:GB}", "slot=2/gpu{-x}/vram=4", "rank0/gpu0"),
        ("[node/[core;gpu];node/core]", "[slot{a}/node;slot{b}/gpu]", "rank0/gpu0 rank1/core0"),
        ("node=2/core", '[slot{a}/node{id:"0-1"};slot{b}/node{id:"0"}]', "rank[0-1]/core0"),
        (
            "room/[rack/node=2/core;node/core]",
            "[room/slot{a}/node/core;rack/slot{b}/node=2]",
            "rank[0-2]/core0",
        ),
        ("node=999/core=10", "[slot=1998{a}/core=3;slot=1998{b}/core=2]", "rank[0-998]/core[0-9]"),
    ],
)
def test_what_a_request_gets(cluster, request_, expected):
    assert Site(cluster).summary(request_) == expected


@pytest.mark.parametrize(
    ("request_", "reason"),
    [
        ("slot=33/node", "needs 33 nodes, but the cluster has 32 nodes"),
        (f"slot={10**18}/core={10**18}", f"needs {10**36} cores, but the cluster has 1024 cores"),
        ("slot/gpu=5", "needs 5 gpus in one node, but none has more than 4 gpus"),
        ("node/socket=3/slot/core", "needs 3 sockets in one node, but none has more than 2 sockets"),
        ("switch/slot=9/node", "needs 9 nodes in one switch, but none has more than 8 nodes"),
        (
            "slot/memory{unit:TB}",
            "needs 1 TB of memory in one node, but none has more than 0.25 TB of memory",
        ),
        ("slot=33/core=17", "needs 33 of slot/core=17, but the cluster has room for 32"),
        (
            "[slot=20{a}/core=20;slot=20{b}/core=19]",
            "needs 20 of slot/core=20 and 20 of slot/core=19; each fits alone, but they do not fit together",
        ),
        ("slot/[core;fpga]", "needs fpga, but the cluster has 0 of that type"),
        ("slot/core{unit:GB}", "needs core in GB, but it is not a pool; remove the unit"),
        ('slot/memory{id:"0"}', "memory has no ids to choose from; remove the id"),
        ('slot/core{id:"40"}', "needs 1 of slot/core{id:40}, but the cluster has room for 0"),
        ("slot=5000000/memory{unit:K}", "has 5000000 slots; the limit is 4194304"),
    ],
)
def test_a_request_that_can_never_fit_says_what_is_short(request_, reason):
    with pytest.raises(Unsatisfiable) as refusal:
        Site(SITE).take(request_)
    assert str(refusal.value) == f"unsatisfiable request: {reason}"


def test_a_refusal_names_the_constraint():
    site = Site("[node{ssd}/core;node=3/core]")
    with pytest.raises(Unsatisfiable, match=r'no node meets the constraint {"properties":\["big"\]}'):
        site.take("slot/core", constraints={"properties": ["big"]})
    with pytest.raises(Unsatisfiable, match=r"needs 2 cores.*ssd.* allows 1 of 4 nodes"):
        site.take("slot=2/core", constraints={"properties": ["ssd"]})


def test_a_pool_is_asked_for_in_a_unit_that_measures_it():
    with pytest.raises(Unsatisfiable, match="needs disk in file, but the cluster counts it in GB"):
        Site("node/disk{unit:GB}").take("slot/disk{unit:file}")


def test_a_count_with_no_unit_is_in_the_smallest_unit_of_the_clusters_pools():
    site = Site("[node/memory=2{unit:GB};node/memory=512{unit:MB}]")
    assert site.take("slot=1+/memory=512").nslots == 5


def test_a_request_past_the_budget_is_undecided():
    with pytest.raises(Undecided, match="there may be one"):
        Site(HARD_CLUSTER).take(HARD)


def test_a_request_that_is_undecided_only_while_others_run_waits():
    site = Site("node=60/core=101")
    site.take("slot=20/node")
    assert site.take(HARD) is None
    site.free(0)
    assert site.take(HARD).ncores == 4004


def test_busy_nodes_are_filled_before_idle_ones():
    site = Site("node=3/core=2")
    site.take("slot/core", constraints={"ranks": ["2"]})
    assert [site.summary("slot/core") for _ in range(2)] == ["rank2/core1", "rank0/core0"]


def test_nothing_that_is_partly_held_is_taken_whole():
    site = Site("rack=2/node/socket=2/[core;memory=2{unit:GB}]")
    site.take("slot/memory=1")
    assert site.summary("slot/socket") == "rank0/core1"
    assert site.summary("slot/rack") == "rank1/core[0-1]"
    assert site.take("slot/node") is None
    assert site.summary("slot/[core;memory=1]") == "rank0/core0"


def test_a_shared_vertex_doubles_up_only_when_it_must():
    site = Site("node/[core=4;gpu=2]")
    assert [site.take("node/[slot/core;gpu]").groups[0].gpus for _ in range(3)] == [0b01, 0b10, 0b01]
    site.free(0)
    site.free(1)
    assert site.summary("slot=1+/gpu") == "rank0/gpu1"


def test_memory_beside_a_slot_comes_from_the_slots_node_if_it_can():
    site = Site("node=2/[core=4;memory=16{unit:GB}]")
    assert [site.summary("[slot/core;memory=12]") for _ in range(2)] == ["rank0/core0", "rank1/core0"]
    assert site.summary("[slot/core;memory=8]") == "rank0/core1 rank1"


def test_licences_limit_jobs_across_a_restart():
    site = Site("[node=4/core=2;licence=2{unit:seat}]")
    request = "[slot/core;licence{unit:seat}]"
    assert [bool(site.take(request)) for _ in range(3)] == [True, True, False]
    site.restart()
    assert site.take(request) is None
    site.free(0)
    assert site.summary(request) == "rank0/core0"


def test_a_plain_exclusive_node_keeps_its_memory_across_a_restart():
    site = Site("node=2/[core;memory{unit:GB}]")
    assert site.take("slot/node").scheduling is None
    site.take("slot/core")
    site.take("slot/memory=512{unit:MB}")
    site.restart()
    assert site.summary("slot/memory=512{unit:MB}") == "rank1"
    assert site.take("slot/memory=1{unit:MB}") is None


def test_a_restart_on_less_hardware_keeps_what_is_left():
    site = Site("node=2/[core=4;memory=4{unit:GB}]")
    site.take("node=2/slot/[core=3;memory=3]")
    site.inventory = inventory("node/[core=2;memory=2{unit:GB}]")
    site.restart()
    assert site.take("slot/core") is site.take("slot/memory=1") is None
    site.free(0)
    assert site.summary("slot/node/memory=2") == "rank0/core[0-1]"


def test_the_stored_form_of_an_allocation():
    site = Site("[node=3/[socket=2/core=4;gpu;memory=8{unit:GB}];licence=9{unit:seat}]")
    site.take("slot/node")
    request = "[node=2/[slot=2{a}/[core;memory=1];slot{b}/socket;gpu];licence=3]"
    assert site.take(request).scheduling == {
        "writer": "pureflux",
        "version": 1,
        "slots": [
            {"label": "a", "count": 4, "shares": [{"nodes": "0-1", "core": "4-5", "counts": {"memory": 1}}]},
            {"label": "b", "count": 2, "shares": [{"nodes": "0-1", "core": "0-3", "counts": {"socket": 1}}]},
        ],
        "holds": [
            {
                "nodes": "0-1",
                "exclusive": {"socket": "0"},
                "shared": {"gpu": "0"},
                "pools": {"memory": [["0", 2 << 30]]},
            },
            {"pools": {"licence": [["0", 3]]}},
        ],
    }


def test_a_slot_takes_its_sockets_from_different_ones():
    request = "slot=2/socket=2{-x}/core"
    slots = slotmap.slots(jobspec(request), Site("node/socket=2/core=4").take(request))
    assert [idset.encode(slot.parts[0].cores) for slot in slots] == ["0,4", "1,5"]


@pytest.mark.parametrize(
    ("request_", "nodes"),
    [("slot=10000/node", 10000), ("slot=640000/[core;memory=1]", 10000), ("switch=600/slot=8/node=2", 9600)],
)
def test_a_large_job_has_a_small_R(request_, nodes):
    resources = Site(HUGE).take(request_)
    assert resources.nnodes == nodes
    assert len(resources.encode()) < 500


def test_slots_that_cannot_be_listed_are_refused():
    with pytest.raises(Refusal, match="too many to list"):
        Site(SITE).take("slot=1000000{a}/slot{b}/memory{unit:K}")


def test_R_has_the_properties_of_its_nodes_but_not_those_of_the_instance():
    site = Site("[node{a}/core;node{a,b}/core;node{c}/core]")
    site.allocator.change_properties({"+queue": 0b111}, {})
    assert site.take("slot=2/node").properties == {"a": 0b11, "b": 0b10}


def test_a_job_ends_no_later_than_its_instance():
    nodes = inventory("node/core=8")
    site = Site(ResourceSet(nodes.groups, nodes.hosts, expiration=100.0))
    assert [site.take("slot/core", 10.0, duration=limit).expiration for limit in (0, 5, 500)] == [
        100,
        15,
        100,
    ]
    site.allocator.check_duration(90.0, 10.0)
    with pytest.raises(Refusal, match=r"job duration \(1h\) exceeds remaining instance lifetime \(20s\)"):
        site.allocator.check_duration(3600.0, 80.0)
    with pytest.raises(Refusal, match="has passed"):
        site.take("slot/core", 100.0)
    assert Site(nodes).take("slot/core").expiration == 0


@given(st.lists(st.integers(0, 300), min_size=1, max_size=9), st.integers(1, 400), st.integers(0, 511))
def test_a_tally_answers_as_a_list_would(numbers, amount, nodes):
    nodes &= (1 << len(numbers)) - 1
    tally = Tally()
    tally.change((1 << len(numbers)) - 1, 0, 77)
    for rank, number in enumerate(numbers):
        tally.change(1 << rank, 77, number)
    among = {rank: numbers[rank] for rank in idset.ids(nodes)}
    assert tally.at_least(amount, nodes) == idset.from_ids(rank for rank in among if among[rank] >= amount)
    assert tally.total(nodes) == sum(among.values())
