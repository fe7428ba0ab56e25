import pytest

from pureflux.broker.topology import Topology
from pureflux.formats.errors import FormatError


@pytest.mark.parametrize(
    ("name", "parents"),
    [
        ("kary:2", [0, 0, 1, 1, 2, 2]),
        ("kary:1", [0, 1, 2, 3, 4, 5]),
        ("kary:0", [0] * 6),
        ("binomial", [0, 0, 2, 0, 4, 4]),
    ],
)
def test_named_trees_have_flux_cores_shapes(name, parents):
    topology = Topology.named(name, 7)
    assert [topology.parent(rank) for rank in range(7)] == [None, *parents]


@pytest.mark.parametrize("name", ["kary:3", "binomial"])
def test_hops_take_the_shortest_path(name):
    topology = Topology.named(name, 30)
    for start in range(30):
        for target in range(30):
            path = [start]
            while path[-1] != target:
                path.append(topology.next_hop(path[-1], target))
            top = min(path, key=topology.level)
            assert len(path) - 1 == topology.level(start) + topology.level(target) - 2 * topology.level(top)
            assert all(topology.subtree(top) >> rank & 1 for rank in path)
            assert len(set(path)) == len(path)


@pytest.mark.parametrize("name", ["star", "kary", "kary:-1", "kary:two", ""])
def test_an_unknown_topology_is_refused(name):
    with pytest.raises(FormatError, match="use kary:K or binomial"):
        Topology.named(name, 4)
