import pytest
from hypothesis import given
from hypothesis import strategies as st

from pureflux.formats import layout, shape
from pureflux.formats.errors import FormatError
from pureflux.formats.jobspec import Jobspec
from pureflux.formats.resource_set import Group, ResourceSet
from pureflux.formats.taskmap import TaskMap


def job(text, *entries, options=None):
    tasks = [{"command": ["a"], "slot": "default", "count": {"per_slot": 1}} | e for e in entries or [{}]]
    attributes = {"system": {"shell": {"options": options or {}}}}
    return Jobspec({"version": 1, "resources": shape.parse(text), "tasks": tasks, "attributes": attributes})


def nodes(count, cores, gpus=0, **more):
    groups = [Group((1 << count) - 1, (1 << cores) - 1, (1 << gpus) - 1)]
    return ResourceSet(groups, [f"h{rank}" for rank in range(count)], **more)


def raw(placements):
    return TaskMap.from_nodeids(task.nodeid for task in placements).to_raw()


def total(count, **more):
    return {"count": {"total": count}, **more}


def per(kind, count):
    return {"count": {"per_resource": {"type": kind, "count": count}}}


@pytest.mark.parametrize(
    ("text", "entry", "resources", "expected"),
    [
        ("slot=4/node", {"count": {"per_slot": 5}}, nodes(4, 8), "0-4;5-9;10-14;15-19"),
        ("slot=4/node", total(5), nodes(4, 8), "0-1;2;3;4"),
        ("node=3/slot=2/core", total(4), nodes(3, 2), "0-1;2;3"),
        ("node=3/slot=2/core", total(5, distribution="cyclic"), nodes(3, 2), "0,3;1,4;2"),
        ("node=2/slot=3/core", {"distribution": "cyclic:2"}, nodes(2, 3), "0-1,4;2-3,5"),
        ("node=2/slot=2/core", {"distribution": "unheard-of"}, nodes(2, 2), "0-1;2-3"),
        ("slot/node=2/core=3", per("core", 1), nodes(2, 3), "0-2;3-5"),
        ("slot/node=3/core=3", per("node", 2), nodes(3, 3), "0-1;2-3;4-5"),
        ("slot/node=2/core", {"count": {"per_slot": 3}}, nodes(2, 1), "0-1;2"),
    ],
)
def test_tasks_are_spread_over_nodes(text, entry, resources, expected):
    jobspec = job(text, entry)
    placements = layout.place(jobspec, resources)
    assert raw(placements) == expected
    assert layout.task_count(jobspec, None) == layout.task_count(jobspec, resources) == len(placements)


def test_an_open_count_is_known_only_after_allocation():
    jobspec = job("slot=2+/core")
    assert layout.task_count(jobspec, None) is None
    assert layout.task_count(jobspec, nodes(1, 6, nslots=6)) == 6


@pytest.mark.parametrize(
    ("kind", "before", "expected"), [("node", 6, "0-2;3-5"), ("core", None, "0-11;12-23")]
)
def test_the_per_resource_option_counts_what_was_allocated(kind, before, expected):
    jobspec = job("node=2{x}/slot/core", options={"per-resource": {"type": kind, "count": 3}})
    assert layout.task_count(jobspec, None) == before
    assert raw(layout.place(jobspec, nodes(2, 4))) == expected


def test_a_bad_per_resource_option_is_named():
    jobspec = job("slot/core", options={"per-resource": {"type": "fpga"}})
    assert layout.task_count(jobspec, nodes(1, 1)) is None
    with pytest.raises(FormatError, match=r"per-resource.*'node' or 'core'"):
        layout.place(jobspec, nodes(1, 1))


def test_entries_share_one_rank_space_and_one_kind_of_slot_shares_the_node():
    placements = layout.place(job("node=2/slot=2/[core;gpu]", total(2), {}), nodes(2, 2, 2))
    assert [(task.entry, task.nodeid, task.localid) for task in placements] == [
        *((0, 0, 0), (0, 1, 0)),
        *((1, 0, 1), (1, 0, 2), (1, 1, 1), (1, 1, 2)),
    ]
    assert {(task.cores, task.gpus) for task in placements} == {(0b11, 0b11)}


def test_given_nodes_place_every_task():
    nodeids = layout.nodeids_from_taskmap("1-3;0", 2, 4)
    assert raw(layout.place(job("node=2/slot=2/core"), nodes(2, 2), nodeids=nodeids)) == "1-3;0"
    with pytest.raises(FormatError, match="4 tasks on 2 nodes, but the job has 5 on 2"):
        layout.nodeids_from_taskmap("1-3;0", 2, 5)


def test_a_hostfile_is_reused_and_must_match_the_job():
    hosts = ["h0", "h1", "h2"]
    assert layout.nodeids_from_hostfile("h2 # last\r\n\r\nh[0-1]\r\n", hosts, 5) == [2, 0, 1, 2, 0]
    with pytest.raises(FormatError, match="'x' is not among"):
        layout.nodeids_from_hostfile("x", hosts, 3)
    with pytest.raises(FormatError, match=r"no task is put on h\[1-2\]"):
        layout.nodeids_from_hostfile("h0", hosts, 3)


@given(st.integers(1, 5), st.integers(1, 4), st.integers(1, 40), st.integers(0, 4))
def test_a_total_is_spread_evenly_whatever_the_order(nnodes, nslots, ntasks, stride):
    jobspec = job(f"node={nnodes}/slot={nslots}/core", total(ntasks))
    placements = layout.place(jobspec, nodes(nnodes, nslots), stride=stride)
    assert [task.rank for task in placements] == list(range(ntasks))
    local = [[task.localid for task in placements if task.nodeid == nodeid] for nodeid in range(nnodes)]
    assert all(ids == list(range(len(ids))) for ids in local)
    assert max(map(len, local)) - min(map(len, local)) <= 1
