"""Constraints, and the queries that stand for them."""

import pytest

from pureflux.formats import constraint, idset, query
from pureflux.formats.errors import FormatError

HOSTS = {rank: f"host{rank}" for rank in range(4)}
PROPERTIES = {"ssd": 0b0011, "huge": 0b0110}


def matching(obj, ranks=0b1111):
    return idset.encode(constraint.parse(obj).select(HOSTS, PROPERTIES, ranks))


@pytest.mark.parametrize(
    ("obj", "ranks"),
    [
        ({"properties": ["ssd"]}, "0-1"),
        ({"properties": ["ssd", "huge"]}, "1"),
        ({"properties": ["^ssd"]}, "2-3"),
        ({"properties": ["absent"]}, ""),
        ({"properties": ["^absent"]}, "0-3"),
        ({"not": [{"properties": ["ssd", "huge"]}]}, "0,2-3"),
        ({"or": [{"properties": ["ssd"]}, {"properties": ["huge"]}]}, "0-2"),
        ({"hostlist": ["host[0-1]", "host3,other"]}, "0-1,3"),
        ({"not": [{"hostlist": ["host[0-1]"]}]}, "2-3"),
        ({"and": [{"hostlist": ["host[1-2]"]}, {"properties": ["ssd"]}]}, "1"),
        ({"hostlist": ["host[1-2]"], "properties": ["ssd"]}, "1"),
        ({"ranks": ["0", "2-99999999999999"]}, "0,2-3"),
        ({}, "0-3"),
        ({"or": []}, "0-3"),
        ({"and": []}, "0-3"),
        ({"not": []}, ""),
    ],
)
def test_selection(obj, ranks):
    assert matching(obj) == ranks
    assert matching(obj, 0b0101) == idset.encode(idset.decode(ranks) & 0b0101)


def test_equal_constraints_are_one_key():
    assert len({constraint.parse(query.parse("a|host:b")) for _ in range(2)}) == 1


def nested(levels):
    return {"not": [nested(levels - 1)]} if levels else {}


@pytest.mark.parametrize(
    ("obj", "message"),
    [
        (["ssd"], "constraints: must be a mapping"),
        ({"property": ["ssd"]}, "did you mean 'properties'"),
        ({"properties": "ssd"}, "constraints.properties: must be a list"),
        ({"or": [{}, {"ranks": [0]}]}, r"constraints.or\[1\].ranks\[0\]: .*quotes"),
        ({"properties": ["a|b"]}, "invalid property"),
        ({"properties": ["^"]}, "invalid property"),
        ({"hostlist": ["a[1"]}, r"hostlist\[0\]: hostlist"),
        ({"ranks": ["x"]}, "invalid idset"),
        ({"hostlist": ["a[1-1000000]"] * 2}, "at most 1048576 hosts"),
        ({"and": [{}] * 10_001}, "at most 10000 terms"),
        (nested(32), "limit of 32 levels"),
    ],
)
def test_bad_constraints(obj, message):
    with pytest.raises(FormatError, match=message):
        constraint.parse(obj)


A, B, C = ({"name": [letter]} for letter in "abc")


@pytest.mark.parametrize(
    ("text", "obj"),
    [
        ("a", A),
        ("a b", {"and": [A, B]}),
        ("a b state:started", {"and": [A, B, {"state": ["started"]}]}),
        ("a|b|c", {"or": [A, B, C]}),
        ("a|b&c", {"or": [A, {"and": [B, C]}]}),
        ("a || b && c", {"or": [A, {"and": [B, C]}]}),
        ("a or b and c", {"or": [A, {"and": [B, C]}]}),
        ("(a|b)&c", {"and": [{"or": [A, B]}, C]}),
        ("(a|-b)&c", {"and": [{"or": [A, {"not": [B]}]}, C]}),
        ("not a b", {"and": [{"not": [A]}, B]}),
        ("a|b c", {"and": [{"or": [A, B]}, C]}),
        ("a b|c", {"or": [{"and": [A, B]}, C]}),
        ("foo:'this is (args)'", {"foo": ["this is (args)"]}),
        ('"and"', {"name": ["and"]}),
        ("'x:y'", {"name": ["x:y"]}),
        ("android-or,x", {"name": ["android-or,x"]}),
    ],
)
def test_queries(text, obj):
    assert query.parse(text, default_operator="name") == obj


@pytest.mark.parametrize(
    ("text", "obj"),
    [
        ("a,^b c & properties:d", {"properties": ["a", "^b", "c", "d"]}),
        ("ssd & host:n[1-2]", {"and": [{"properties": ["ssd"]}, {"hostlist": ["n[1-2]"]}]}),
        ("not (old|rank:1,3)", {"not": [{"or": [{"properties": ["old"]}, {"ranks": ["1,3"]}]}]}),
        ("-hosts:a,b", {"not": [{"hostlist": ["a,b"]}]}),
        ("p " * 50, {"properties": ["p"] * 50}),
    ],
)
def test_queries_for_requires(text, obj):
    assert query.parse(text) == obj


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "column 1 .*expected a term"),
        ("(ssd", r"column 5 \(at its end\): expected '\)'"),
        ("ssd)", "column 4 .*has no"),
        ("a & | b", "column 5 .*expected a term"),
        ("-(a|b)", "write 'not"),
        ("host: a", "operator:operand"),
        ("or:a", "operator:operand"),
        ("a 'b", "column 3 .*never closed"),
        pytest.param("(" * 50_000, "limit of 32 levels", id="parentheses"),
        pytest.param("not " * 20_000, "limit of 32 levels", id="negations"),
        pytest.param("a|b " * 20_000, "limit of 32 levels", id="alternations"),
        pytest.param("a" * 200_000, "at most 131072 characters", id="length"),
    ],
)
def test_bad_queries(text, message):
    with pytest.raises(FormatError, match=message):
        query.parse(text)
