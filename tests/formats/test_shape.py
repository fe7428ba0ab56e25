import pytest

from pureflux.formats import shape
from pureflux.formats.errors import FormatError


def vertex(kind, count=1, *children, **keys):
    return {"type": kind, "count": count, **keys, **({"with": list(children)} if children else {})}


def slot(count, *children, label="default"):
    return vertex("slot", count, *children, label=label)


def memory(count):
    return vertex("memory", count, unit="GB")


NODE, CORE = vertex("node"), vertex("core")

RFC_46_EXAMPLES = {
    "slot=4/node": [slot(4, NODE)],
    "slot=3-30/node": [slot({"min": 3, "max": 30, "operator": "+", "operand": 1}, NODE)],
    "slot=4{nodelevel}/node{-x}/socket=2+/core=4+": [
        slot(
            4,
            vertex("node", 1, vertex("socket", {"min": 2}, vertex("core", {"min": 4})), exclusive=False),
            label="nodelevel",
        )
    ],
    "slot=4{nodelevel}/node/socket=2/core=4": [
        slot(4, vertex("node", 1, vertex("socket", 2, vertex("core", 4))), label="nodelevel")
    ],
    "[cluster/slot=2{ib}/node/[memory=4{unit:GB};ib10g];switch/slot=2{bicore}/node/core=2]": [
        vertex("cluster", 1, slot(2, vertex("node", 1, memory(4), vertex("ib10g")), label="ib")),
        vertex("switch", 1, slot(2, vertex("node", 1, vertex("core", 2)), label="bicore")),
    ],
    "cluster=2/slot/node=1+{-x}/core=30": [
        vertex("cluster", 2, slot(1, vertex("node", {"min": 1}, vertex("core", 30), exclusive=False)))
    ],
    "switch=3/slot/node=1+{-x}/core": [
        vertex("switch", 3, slot(1, vertex("node", {"min": 1}, CORE, exclusive=False)))
    ],
    "slot=4,9,16,25/node": [slot("4,9,16,25", NODE)],
    "slot=10/core=2": [slot(10, vertex("core", 2))],
    "node/[slot=10{read-db}/[core;memory=4{unit:GB}];slot{db}/[core=6;memory=24{unit:GB}]]": [
        vertex(
            "node",
            1,
            slot(10, CORE, memory(4), label="read-db"),
            slot(1, vertex("core", 6), memory(24), label="db"),
        )
    ],
    "slot=10/[memory=2+{unit:GB};core]": [slot(10, memory({"min": 2}), CORE)],
    "slot=2{4GB-node}/node/memory=4+{unit:GB}": [
        slot(2, vertex("node", 1, memory({"min": 4})), label="4GB-node")
    ],
    "slot/node": [slot(1, NODE)],
}


@pytest.mark.parametrize("text", RFC_46_EXAMPLES)
def test_examples_of_the_rfc(text):
    assert shape.parse(text) == RFC_46_EXAMPLES[text]


@pytest.mark.parametrize(
    ("braces", "keys"),
    [
        ("{}", {}),
        ("{x}", {"exclusive": True}),
        ("{+x,ssd,-old}", {"exclusive": True, "ssd": True, "old": False}),
        ("{x:false}", {"exclusive": False}),
        ('{"x":1,"a b":"c,\\"d\\"",e:\'2\'}', {"x": 1, "a b": 'c,"d"', "e": "2"}),
        ("{a:-1.5e3,b:null,c:007,id:0-3}", {"a": -1500.0, "b": None, "c": "007", "id": "0-3"}),
        ("{a:[1,b,[]],c:{x,-y,z:{}}}", {"a": [1, "b", []], "c": {"x": True, "y": False, "z": {}}}),
    ],
)
def test_keys_in_braces(braces, keys):
    assert shape.parse("node" + braces) == [vertex("node", **keys)]


def test_white_space_and_optional_brackets():
    assert shape.parse(" [ slot = [2] {a, -x} / [ core=[1,3] ;\n gpu ] ] ") == [
        vertex("slot", 2, vertex("core", "1,3"), vertex("gpu"), label="a", exclusive=False)
    ]


def test_options():
    parsed = shape.parse("slot=2-8:2:*/core", default_label="task", expand_ranges=False)
    assert parsed == [slot("2-8:2:*", CORE, label="task")]


@pytest.mark.parametrize(
    ("text", "column", "message"),
    [
        ("", 1, "expected a type"),
        ("slot=2/[core", 13, r"or '\]'"),
        ("slot=2/core;gpu", 12, "in brackets"),
        ("slot/[core=2,gpu]", 12, "separate resources with ';'"),
        ("slot=2", 7, "what the slot holds"),
        ("slot=0/core", 6, "1 or more"),
        ("slot=/core", 6, "expected a count"),
        ("node/memory=4G", 13, r"memory=4\{unit:G\}"),
        ("node//core", 6, "expected a type"),
        ("node]", 5, "the end of the shape"),
        ("[slot{a}/core;slot/gpu]", 15, "each needs a label"),
        ("[slot{a}/core;slot{a}/gpu]", 20, "another slot has the label"),
        ("slot{-x}/core", 6, "begin with its label"),
        ("slot{unit:GB}/core", 6, "begin with its label"),
        ("node{x,-x}", 8, "given twice"),
        ("node{count:2}", 6, "does not go in braces"),
        ('node{a:"b}', 8, "never closed"),
        ("node{a:1e999}", 8, "too large"),
        pytest.param("a/" * 5000 + "a", 65, "limit of 32 levels", id="deep"),
        pytest.param("a{b:" + "[" * 5000, 37, "limit of 32 levels", id="deep value"),
    ],
)
def test_errors_give_the_column(text, column, message):
    with pytest.raises(FormatError, match=f"column {column} .*{message}"):
        shape.parse(text)
