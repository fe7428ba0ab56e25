import pytest
from hypothesis import given
from hypothesis import strategies as st

from pureflux.formats import idset
from pureflux.formats.errors import FormatError
from pureflux.formats.taskmap import TaskMap

RFC_34_VECTORS = {
    "": "[]",
    "0": "[[0,1,1,1]]",
    "0;1": "[[0,2,1,1]]",
    "0-1": "[[0,1,2,1]]",
    "0-1;2-3": "[[0,2,2,1]]",
    "0,2;1,3": "[[0,2,1,2]]",
    "1;0": "[[1,1,1,1],[0,1,1,1]]",
    "0-3;4-7;8-11;12-15": "[[0,4,4,1]]",
    "0,4,8,12;1,5,9,13;2,6,10,14;3,7,11,15": "[[0,4,1,4]]",
    "0-1,8-9;2-3,10-11;4-5,12-13;6-7,14-15": "[[0,4,2,2]]",
    "0-1;2-3;4-5;6-7;8-11;12-15": "[[0,4,2,1],[4,2,4,1]]",
    "0,6;1,7;2,8;3,9;4,10,12,14;5,11,13,15": "[[0,6,1,2],[4,2,1,2]]",
    "14-15;12-13;10-11;8-9;4-7;0-3": "[[5,1,4,1],[4,1,4,1],[3,1,2,1],[2,1,2,1],[1,1,2,1],[0,1,2,1]]",
    "0-1;2-3;4-5;6-7;8-9;12-13;10-11;14-15": "[[0,5,2,1],[6,1,2,1],[5,1,2,1],[7,1,2,1]]",
    "12-15;8-11;4-7;0-3": "[[3,1,4,1],[2,1,4,1],[1,1,4,1],[0,1,4,1]]",
}


@pytest.mark.parametrize(("raw", "blocks"), RFC_34_VECTORS.items())
def test_vectors(raw, blocks):
    assert TaskMap.decode(raw).encode() == blocks
    assert TaskMap.decode(blocks).to_raw() == raw


@pytest.mark.parametrize(
    ("pmi", "blocks"),
    [
        ("(vector,(0,4,4))", "[[0,4,4,1]]"),
        ("(vector,(0,4,1),(0,4,1),(0,4,1),(0,4,1))", "[[0,4,1,4]]"),
        ("(vector,(0,6,1),(0,6,1),(4,2,1),(4,2,1))", "[[0,6,1,2],[4,2,1,2]]"),
        ("(vector,(0,4096,256))", "[[0,4096,256,1]]"),
    ],
)
def test_pmi_vectors(pmi, blocks):
    assert TaskMap.decode(pmi).encode() == blocks
    assert TaskMap.decode(blocks).to_pmi() == pmi


def test_the_wrapped_form():
    taskmap = TaskMap.decode('{"version":1, "map":[[0,4096,256,1]]}')
    assert (taskmap.nnodes, taskmap.total, taskmap.nodeid(1_000_000)) == (4096, 1 << 20, 3906)
    assert taskmap.to_document() == {"version": 1, "map": [[0, 4096, 256, 1]]}


@given(st.lists(st.integers(0, 3), max_size=40))
def test_round_trip(nodeids):
    taskmap = TaskMap.from_nodeids(nodeids)
    assert taskmap.nodeids() == [taskmap.nodeid(task) for task in range(taskmap.total)] == nodeids
    for node in range(taskmap.nnodes):
        assert list(idset.ids(taskmap.tasks(node))) == [task for task, on in enumerate(nodeids) if on == node]
    for text in (taskmap.encode(), taskmap.to_pmi(), taskmap.to_raw()):
        assert TaskMap.decode(text) == taskmap


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0;2", "task 1 is on no node"),
        ("0-1;1", "task 1 is on two nodes"),
        ("0;x", "invalid idset"),
        ("[[0,1,1]]", r"taskmap\[0\]"),
        ("[[0,1,0,1]]", r"taskmap\[0\]"),
        ("[[0,1,true,1]]", r"taskmap\[0\]"),
        ("[[0,1,1,1]", "not valid JSON"),
        ('{"version":2,"map":[]}', "taskmap.version"),
        ("(vector,(0,1))", "PMI's form"),
        ("(vec,(0,1,1)tor)", "PMI's form"),
        ("[[0,1000,1000,1000]]", "at most"),
        ("0-99999999999999999999", "at most"),
    ],
)
def test_refusals(text, message):
    with pytest.raises(FormatError, match=message):
        TaskMap.decode(text)


def test_asking_beyond_the_map():
    taskmap = TaskMap([(0, 2, 2, 1)])
    with pytest.raises(FormatError, match="no task 4"):
        taskmap.nodeid(4)
    with pytest.raises(FormatError, match="no node 2"):
        taskmap.tasks(2)
