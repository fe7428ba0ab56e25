import pytest
from matching import jobspec

from pureflux.formats import idset, slotmap
from pureflux.formats.errors import FormatError
from pureflux.formats.resource_set import Group, ResourceSet


def resource_set(*nodes, nslots=None, runs=None):
    """Each node is "CORES" or "CORES/GPUS". Their ranks have gaps, unlike their nodeids."""
    groups = [Group(1 << 2 * at, *map(idset.decode, node.split("/"))) for at, node in enumerate(nodes)]
    scheduling = None if runs is None else {"writer": "pureflux", "version": 1, "slots": runs}
    return ResourceSet(groups, ["host"] * len(nodes), nslots=nslots, scheduling=scheduling)


def written(slots):
    def part(part):
        return f"{part.nodeid}:{idset.encode(part.cores)}/{idset.encode(part.gpus)}".rstrip("/")

    return " ".join("+".join(map(part, slot.parts)) for slot in slots)


@pytest.mark.parametrize(
    ("request_", "resources", "expected"),
    [
        ("slot=3/core=2", resource_set("0-1,4-5", "2-3"), "0:0-1 0:4-5 1:2-3"),
        ("slot=2/[core;gpu=2]", resource_set("3,5/0-3"), "0:3/0-1 0:5/2-3"),
        ("slot=2/gpu", resource_set("/1", "/0"), "0:/1 1:/0"),
        ("slot=1+/core", resource_set("0-1", "0", nslots=3), "0:0 0:1 1:0"),
        ("node=2{x}/slot=2/core", resource_set("0-7", "0-7"), "0:0 0:1 1:0 1:1"),
        ("node=1+{x}/slot=1+/core", resource_set("0-7", "0-1", nslots=4), "0:0 0:1 1:0 1:1"),
        ("slot=2/node", resource_set("0-3/0", "0-1"), "0:0-3/0 1:0-1"),
        ("slot=2/node=2", resource_set("0", "1", "2", "3"), "0:0+1:1 2:2+3:3"),
        ("node/[slot=2/core;memory=4]", resource_set("0-1"), "0:0 0:1"),
        ("slot=2/memory=4", resource_set(""), "0: 0:"),
    ],
)
def test_slots_follow_from_R_lite(request_, resources, expected):
    assert written(slotmap.slots(jobspec(request_), resources)) == expected


def test_counts_are_those_asked_for_and_otherwise_those_held():
    [slot] = slotmap.slots(jobspec("slot/node/core=2"), resource_set("0-7/0-2"))
    assert slot.parts[0].counts == {"node": 1, "core": 2, "gpu": 3}


def test_a_stored_map_is_dealt_evenly():
    runs = [
        {"label": "a", "count": 4, "shares": [{"nodes": "0,3", "core": "0-3", "counts": {"memory": 8}}]},
        {"label": "b", "count": 2, "shares": [{"nodes": "1-4", "core": "7", "gpu": "0"}]},
    ]
    slots = slotmap.slots(jobspec("slot/core"), resource_set(*["0-7/0"] * 5, runs=runs))
    assert written(slots) == "0:0-1 0:2-3 1:7/0+2:7/0 3:0-1 3:2-3 3:7/0+4:7/0"
    assert [slot.label for slot in slots] == list("aabaab")
    assert slots[0].parts[0].counts == {"node": 1, "core": 2, "memory": 8}


@pytest.mark.parametrize(
    ("request_", "resources", "message"),
    [
        ("[slot{a}/core;slot{b}/core]", resource_set("0-1"), "no slot map"),
        ("slot=3/core", resource_set("0-1"), "room for 2 of the job's 3"),
        ("slot/core", resource_set(), "no nodes"),
        ("slot/core", resource_set("0", runs=[{"label": "a"}]), "scheduling.slots"),
        ("slot/core", resource_set("0", runs=[{"label": "a", "count": 1, "shares": []}]), "no node"),
        (
            "slot/core",
            resource_set("0", runs=[{"label": "a", "count": 1, "shares": [{"nodes": "1"}]}]),
            "fit",
        ),
    ],
)
def test_an_R_that_cannot_hold_the_slots_is_refused(request_, resources, message):
    with pytest.raises(FormatError, match=message):
        slotmap.slots(jobspec(request_), resources)


@pytest.mark.parametrize(
    ("request_", "plain"),
    [
        *((text, True) for text in ("slot=2+/[core;gpu]", "node=2{x}/slot/core", "slot=4/node/core=2")),
        *((text, False) for text in ("slot/core=2+", "slot/core{-x}", "slot/node=2", "slot/[core;memory]")),
    ],
)
def test_which_requests_are_plain(request_, plain):
    assert slotmap.is_plain(jobspec(request_).resources) is plain
