import pytest
from hypothesis import given
from hypothesis import strategies as st

from pureflux.formats import idset
from pureflux.formats.errors import FormatError
from pureflux.formats.resource_set import Group, ResourceSet


def example(**changes):
    execution = {
        "R_lite": [{"rank": "19-22", "children": {"core": "0-47", "gpu": "0-7"}}],
        "nodelist": ["node[186-189]"],
        "nslots": 32,
        "starttime": 1676560542,
        "expiration": 1676562342,
    }
    return {"version": 1, "execution": execution | changes}


def build(nodes):
    """A set with a group for each node, from {rank: (cores, gpus)}."""
    groups = [Group(1 << rank, cores, gpus) for rank, (cores, gpus) in nodes.items()]
    return ResourceSet(groups, [f"n{rank}" for rank in sorted(nodes)])


def members(resources):
    return {
        (rank, host, kind, id)
        for rank, host, cores, gpus in resources.nodes()
        for kind, mask in (("core", cores), ("gpu", gpus))
        for id in idset.ids(mask)
    }


sets = st.dictionaries(st.integers(0, 6), st.tuples(st.integers(1, 7), st.integers(0, 3))).map(build)


def test_the_example_of_the_rfc():
    resources = ResourceSet.from_document(example())
    assert (resources.nnodes, resources.ncores, resources.ngpus, resources.nslots) == (4, 192, 32, 32)
    assert next(resources.nodes()) == (19, "node186", 2**48 - 1, 255)
    assert resources.summary() == "rank[19-22]/core[0-47],gpu[0-7]"
    assert resources.to_document() == example()


def test_equal_nodes_share_an_entry_and_hosts_follow_rank_order():
    resources = build({5: (1, 0), 2: (3, 1), 0: (3, 1)})
    assert resources.summary() == "rank[0,2]/core[0-1],gpu0 rank5/core0"
    assert resources.nodelist == "n[0,2,5]"
    assert list(resources.nodes()) == [(0, "n0", 3, 1), (2, "n2", 3, 1), (5, "n5", 1, 0)]


@given(sets)
def test_round_trip(resources):
    decoded = ResourceSet.decode(resources.encode())
    assert decoded == resources
    assert members(decoded) == members(resources)


@given(sets, sets)
def test_operations_agree_with_those_of_sets(left, right):
    for result, expected in [
        (left | right, members(left) | members(right)),
        (left & right, members(left) & members(right)),
        (left - right, members(left) - members(right)),
        (left.restrict(right.ranks), {member for member in members(left) if right.ranks >> member[0] & 1}),
    ]:
        assert members(result) == expected
        assert result.ranks == idset.from_ids(member[0] for member in expected)


def test_properties_follow_their_ranks():
    resources = ResourceSet.from_document(example(properties={"ssd": "20,22", "old": "19"}))
    part = resources.restrict(idset.decode("20-22"))
    assert part.to_document()["execution"]["properties"] == {"ssd": "20,22"}
    assert (part | resources).properties == resources.properties
    assert (part.nslots, part.expiration) == (None, resources.expiration)
    inside = part.rerank()
    assert (inside.ranks, inside.properties, inside.nodelist) == (0b111, {"ssd": 0b101}, "node[187-189]")


def test_what_the_scheduler_added_rides_along():
    extras = {"scheduling": {"graph": {}}, "attributes": {"system": {"a": 1}}}
    document = ResourceSet.from_document(example() | extras).rerank().to_document()
    assert {key: document[key] for key in extras} == extras


def test_a_union_refuses_two_names_for_a_rank():
    with pytest.raises(FormatError, match="rank 0 is 'n0' in one R and 'other'"):
        build({0: (1, 0)}) | ResourceSet([Group(1, 1)], ["other"])


@pytest.mark.parametrize(
    ("document", "message"),
    [
        ([], "R: must be a mapping"),
        ({"version": 1}, "'execution' is missing"),
        (example() | {"version": True}, "R.version: must be 1"),
        (example(nodelist=["a"]), "4 in all, not 1"),
        (example(nodelist="a"), "nodelist: must be a list"),
        (
            example(R_lite=[{"rank": "0", "children": {"core": "x"}}]),
            r"R_lite\[0\].children.core: invalid idset",
        ),
        (example(R_lite=[{"rank": "0", "children": {"cores": "0"}}]), "did you mean 'core'"),
        (example(R_lite=[{"rank": "0", "children": {"core": "0"}}] * 2), "list each rank once"),
        (example(properties={"a|b": "19"}), "invalid property"),
        (example(expiration=1), "later than starttime"),
        (example(nslots=0), "nslots"),
    ],
)
def test_refusals(document, message):
    with pytest.raises(FormatError, match=message):
        ResourceSet.from_document(document)
