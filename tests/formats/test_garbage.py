"""Damaged input is either read or refused with one printable line; no other exception escapes."""

import copy
import random

import pytest

from pureflux.formats import (
    count,
    document,
    duration,
    eventlog,
    fluid,
    hostlist,
    idset,
    query,
    shape,
    signature,
    size,
)
from pureflux.formats.errors import FormatError
from pureflux.formats.jobspec import Jobspec, check_v1
from pureflux.formats.resource_set import ResourceSet
from pureflux.formats.taskmap import TaskMap

ROUNDS = 1000

JOBSPEC = """\
version: 1
resources:
  - type: node
    count: {min: 1, max: 4, operator: "*", operand: 2}
    exclusive: false
    id: "0-3"
    with:
      - {type: slot, count: 2+, label: a,
         with: [&c {type: core, count: 1}, {type: memory, count: 1, unit: G}]}
      - {type: slot, count: 1, label: b, with: [{<<: *c, count: !!int 2}]}
tasks:
  - {command: a 'b', slot: a, count: {per_resource: {type: core, count: 1}}, distribution: block}
  - {command: [a], slot: b, count: {total: 1}, attributes: {environment: {A: 1}}}
attributes:
  system:
    duration: 1.5
    cwd: /
    job: {name: a}
    shell: {options: {}}
    dependencies: [{scheme: after, value: f1}]
    constraints: {or: [{ranks: ["0"]}, {hostlist: [a], properties: [^b]}]}
    files: {a: {mode: 420, size: 1, mtime: 1, encoding: base64, data: AA==}, b: {mode: 41471, data: a}}
"""
V1 = """{version: 1, attributes: {system: {duration: 0}}, tasks: [{command: [a], slot: a, count: {total: 1}}],
resources: [{type: node, count: 1, with: [{type: slot, count: 1, label: a,
with: [{type: core, count: 1}]}]}]}"""
R = """{version: 1, scheduling: {}, execution: {R_lite: [{rank: "0-1", children: {core: "0", gpu: "1"}}],
nodelist: ["a[0-1]"], properties: {b: "1"}, nslots: 1, starttime: 1, expiration: 2}}"""

PIECES = [
    *"[]{}()/;,:=+-*^&|!'\"\\ \t\n.#%0179exf\0\x1b²ƒ😃\udcff",
    "9" * 25,
    "9" * 5000,
    "not ",
    "1e999",
    "\\ud800",
]
VALUES = [
    None,
    True,
    -1,
    0,
    2,
    10**30,
    1.5,
    1e308,
    "",
    "a",
    "slot",
    "\0",
    "\udcff",
    [],
    [[]],
    [1],
    {},
    {"a": {}},
]


def encoded(text):
    return text.encode(errors="surrogateescape")


PARSERS = {
    "idset": (idset.decode, "[1-3,5,42]"),
    "hostlist": (hostlist.expand, "a[01-3,7]-ib,b"),
    "duration": (duration.decode, "1.5e2ms"),
    "hex duration": (duration.decode, "0x1.8p3s"),
    "size": (lambda text: size.decode(text, "M"), "1.5GiB"),
    "count": (count.parse, "[2-32:2:^]"),
    "count list": (count.parse, "1,4-5"),
    "f58": (fluid.decode, "ƒuZZybuNNy"),
    "dothex": (fluid.decode, "0017.e9fb.8df1.6c2e"),
    "words": (fluid.decode, "reform-remote-galileo--heart-package-academy"),
    "shape": (shape.parse, 'node=2+{-x,a:[1.5,{b:"c"}]}/[slot=1,3{a}/core;slot{b}/memory=4{unit:GB}]'),
    "query": (query.parse, "not (a,b|-host:'c d') && rank:1 e"),
    "taskmap": (TaskMap.decode, '{"version":1,"map":[[0,2,1,2]]}'),
    "PMI taskmap": (TaskMap.decode, "(vector,(0,2,1))"),
    "raw taskmap": (TaskMap.decode, "0,2;1,3-4"),
    "eventlog": (
        lambda text: eventlog.decode(encoded(text)),
        '{"timestamp":1,"name":"a","context":{"b":1}}\n',
    ),
    "J": (signature.unwrap, signature.sign_none(b"{}", 1)),
    "YAML jobspec": (lambda text: Jobspec(document.load(encoded(text))), JOBSPEC),
    "JSON": (lambda text: document.load(encoded(text)), '{"a":[1,{"b":"c"}],"a1":2}'),
    "JSON jobspec": (Jobspec.decode, Jobspec(document.load(V1.encode())).encode().decode()),
}
READERS = {
    "jobspec": (Jobspec, JOBSPEC),
    "version 1": (lambda data: check_v1(Jobspec(data)), V1),
    "R": (lambda data: ResourceSet.from_document(data).rerank().encode(), R),
}


def complaint(read, given):
    try:
        read(given)
    except FormatError as error:
        return str(error)
    return None


def check(read, damaged):
    complaints = [text for given in damaged if (text := complaint(read, given)) is not None]
    assert len(complaints) > ROUNDS // 4
    assert [text for text in complaints if not text.isprintable() or len(text) > 1000] == []


def damaged_text(text, chance):
    for _ in range(chance.randint(1, 3)):
        start = chance.randint(0, len(text))
        text = text[:start] + chance.choice(["", *PIECES]) + text[start + chance.randint(0, 2) :]
    return text


def places(value):
    if isinstance(value, (dict, list)):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


def damaged_data(data, chance):
    data = copy.deepcopy(data)
    holder, key = chance.choice(list(places(data)))
    if chance.random() < 0.2:
        del holder[key]
    else:
        holder[key] = chance.choice(VALUES)
    return data


@pytest.mark.parametrize(("parse", "text"), PARSERS.values(), ids=PARSERS)
def test_damaged_text(parse, text):
    assert complaint(parse, text) is None
    chance = random.Random(1)
    check(parse, (damaged_text(text, chance) for _ in range(ROUNDS)))


@pytest.mark.parametrize(("read", "text"), READERS.values(), ids=READERS)
def test_damaged_data(read, text):
    data = document.load(text.encode())
    assert complaint(read, data) is None
    chance = random.Random(1)
    check(read, (damaged_data(data, chance) for _ in range(ROUNDS)))
