"""Jobspecs, and the sweeps made of them."""

import copy
import math

import msgspec
import pytest

from pureflux.formats import count, shape
from pureflux.formats.errors import FormatError
from pureflux.formats.jobspec import Jobspec, Resource, Task, check_v1
from pureflux.formats.limits import MAX_JOBSPEC_BYTES
from pureflux.formats.sweep import Sweep, Template, Variant, may_vary

ABSENT = object()


def path_of(dotted):
    return tuple(int(step) if step.isdigit() else step for step in dotted.split("."))


def document(changes=()):
    """A valid jobspec with changes, each given as {dotted path: value}."""
    result = {
        "version": 1,
        "resources": shape.parse("node=2/slot=3{task}/[core;gpu]"),
        "tasks": [{"command": ["/bin/app", "in"], "slot": "task", "count": {"per_slot": 1}}],
        "attributes": {"system": {"duration": 60, "cwd": "/work", "environment": {"A": "1"}}},
    }
    for dotted, value in dict(changes).items():
        *steps, last = path_of(dotted.replace("system", "attributes.system", dotted.startswith("system")))
        holder = result
        for step in steps:
            holder = holder[step]
        if value is ABSENT:
            del holder[last]
        else:
            holder[last] = copy.deepcopy(value)
    return result


def test_the_parts_of_a_jobspec():
    jobspec = Jobspec(document({"resources.0.exclusive": True}))
    one = count.parse(1)
    slot = Resource("slot", count.parse(3), (Resource("core", one), Resource("gpu", one)), "task")
    assert {jobspec.resources} == {(Resource("node", count.parse(2), (slot,), exclusive=True),)}
    assert jobspec.tasks == (Task(("/bin/app", "in"), "task", per_slot=1),)
    assert (jobspec.name, jobspec.duration, jobspec.cwd, jobspec.environment) == (
        "app",
        60,
        "/work",
        {"A": "1"},
    )
    check_v1(jobspec)


def test_null_attributes_are_empty():
    jobspec = Jobspec(document({"attributes": None, "version": 999}))
    assert (jobspec.system, jobspec.environment, jobspec.files, jobspec.shell_options) == ({}, {}, {}, {})
    assert (jobspec.duration, jobspec.cwd, jobspec.constraint) == (0, None, None)


def test_a_command_in_one_string_is_split_as_a_shell_would():
    jobspec = Jobspec(document({"tasks.0.command": "sh -c 'echo $A' a\\ b"}))
    assert jobspec.tasks[0].command == ("sh", "-c", "echo $A", "a b")


def test_numbers_in_an_environment_are_text_and_null_unsets():
    variables = {"N": 4, "X": 0.5, "GONE": None}
    jobspec = Jobspec(
        document({"system.environment": variables, "tasks.0.attributes": {"environment": variables}})
    )
    assert jobspec.environment == jobspec.tasks[0].environment == {"N": "4", "X": "0.5", "GONE": None}


def test_unknown_attributes_are_kept_and_near_misses_warned_about():
    given = document({"system.site": {"a": [1]}, "system.duraton": 5, "system.job": {"name": "mine"}})
    jobspec = Jobspec.decode(Jobspec(given).encode())
    assert (jobspec.document, jobspec.name) == (given, "mine")
    assert jobspec.warnings() == ["attributes.system.duraton has no effect; did you mean 'duration'?"]


def test_tasks_per_resource():
    jobspec = Jobspec(document({"tasks.0.count": {"per_resource": {"type": "gpu", "count": 2}}}))
    assert jobspec.tasks[0].per_resource == ("gpu", 2)


def chain(levels):
    return [{"type": "a", "count": 1, **({"with": chain(levels - 1)} if levels > 1 else {})}]


SLOT, GPU = "resources.0.with.0", "resources.0.with.0.with.1"

REFUSALS = [
    ({"version": True}, "version: must be a whole number, 1 or more, not true"),
    ({"tasks": ABSENT}, "the key 'tasks' is missing"),
    ({"tasks": ABSENT, "task": []}, "unknown key 'task'; did you mean 'tasks'?"),
    ({"resources": []}, "resources: must list at least one resource"),
    ({f"{GPU}.count": 0}, "resources[0].with[0].with[1].count: a count must be a whole number, 1 or more"),
    ({"resources.0.exlusive": True}, "resources[0]: unknown key 'exlusive'; did you mean 'exclusive'?"),
    ({"resources.0.exclusive": 1}, "resources[0].exclusive: must be true or false, not 1"),
    ({"resources.0.id": 3}, "resources[0].id: must be a string, not 3; put it in quotes"),
    ({"resources.0.type": "\x1b[2J"}, r"printable characters, not '\x1b[2J'"),
    ({f"{SLOT}.label": ABSENT}, "resources[0].with[0]: a slot needs a label"),
    ({f"{SLOT}.with": ABSENT}, "resources[0].with[0]: a slot needs resources"),
    ({f"{GPU}.label": "task"}, "'task' is already the label of resources[0].with[0]"),
    ({GPU: {"type": "memory", "count": 1, "unit": "gigs"}}, "unit: 'gigs' is not a unit of memory"),
    ({"resources": chain(33)}, "limit of 32 levels"),
    ({"resources": chain(1) * 4097}, "at most 4096 resources"),
    ({"tasks": []}, "tasks: must list at least one task"),
    ({"tasks.0.slot": "tsak"}, "tasks[0].slot: no slot has the label 'tsak'; did you mean 'task'?"),
    ({"resources.0.label": "n", "tasks.0.slot": "n"}, "'n' labels a resource of type 'node'"),
    ({"tasks.0.command": [True]}, "tasks[0].command[0]: must be a string, not true; put it in quotes"),
    ({"tasks.0.command": " "}, "must begin with the program"),
    ({"tasks.0.command": "echo 'a"}, "no closing quotation"),
    ({"tasks.0.command.1": "a\0"}, "tasks[0].command[1]: holds a NUL"),
    ({"tasks.0.command.1": "caf\udce9"}, r"tasks[0].command[1]: 'caf\udce9' holds bytes that are not UTF-8"),
    ({"tasks.0.count": 1}, "tasks[0].count: must be a mapping such as {per_slot: 1}"),
    ({"tasks.0.count": {"per-slot": 1}}, "did you mean 'per_slot'?"),
    ({"tasks.0.count.total": 1}, "exactly one of"),
    ({"tasks.0.count.per_slot": True}, "tasks[0].count.per_slot: must be a whole number"),
    ({"tasks.0.count": {"total": 10**12}}, "may be at most 16777216"),
    ({"tasks.0.count": {"per_resource": {"type": "node", "count": 1}}}, "the slot 'task' lists no 'node'"),
    ({"tasks.0.distribution": 2}, "tasks[0].distribution: must be a string"),
    ({"tasks.0.attributes": {"environment": []}}, "tasks[0].attributes.environment: must be a mapping"),
    ({"attributes.duration": 1}, "'duration' belongs under attributes.system"),
    ({"attributes.sytem": {}}, "did you mean 'system'?"),
    ({"attributes.user": {1: 2}}, "attributes.user: a key must be a string"),
    ({"attributes.user": {"a": [math.nan]}}, "attributes.user.a[0]: must be a finite number"),
    ({"attributes.user": {"a": b""}}, "JSON cannot hold a value of type bytes"),
    ({"attributes.user": {"a": 10**5000}}, "cannot be written as JSON"),
    ({"system.duration": "1h"}, "attributes.system.duration: must be a number of seconds, such as 3600"),
    ({"system.duration": -1}, "zero or more"),
    ({"system.duration": True}, "zero or more, not true"),
    ({"system.duration": math.inf}, "must be a finite number"),
    ({"system.duration": 10**400}, "may be at most"),
    ({"system.preemptible-after": -1}, "attributes.system.preemptible-after"),
    ({"system.cwd": "/\0"}, "attributes.system.cwd: holds a NUL"),
    ({"system.environment.A=B": "1"}, "'A=B' cannot name a variable"),
    ({"system.environment": {"": "1"}}, "'' cannot name a variable"),
    ({"system.environment.A": "\0"}, "attributes.system.environment.A: holds a NUL"),
    ({"system.environment.A": False}, "environment.A: must be a string, not false; put it in quotes"),
    ({"system.environment.LATIN": "\udce9"}, r"environment.LATIN: '\udce9' holds bytes that are not UTF-8"),
    ({"system.environment.\udce9": ""}, r"environment: '\udce9' holds bytes that are not UTF-8"),
    ({"system.job": {"name": 7}}, "attributes.system.job.name: must be a string"),
    ({"system.shell": {"options": []}}, "attributes.system.shell.options: must be a mapping"),
    ({"system.dependencies": [{"scheme": "afterok", "value": 1}]}, "dependencies[0].value: must be a string"),
    ({"system.constraints": {"rank": ["0"]}}, "attributes.system.constraints: unknown operator 'rank'"),
    ({"system.files": {"../a": {"mode": 0o644}}}, "must be a relative path"),
]


@pytest.mark.parametrize(("changes", "message"), REFUSALS, ids=range(len(REFUSALS)))
def test_errors_name_the_place_and_the_fix(changes, message):
    with pytest.raises(FormatError) as error:
        Jobspec(document(changes))
    assert message in str(error.value)
    assert str(error.value).isprintable()


def test_size_is_limited():
    with pytest.raises(FormatError, match="limit of 32 MiB"):
        Jobspec(document({"system.cwd": "x" * MAX_JOBSPEC_BYTES}))


def test_nesting_is_limited():
    looped = document()
    looped["attributes"]["user"] = looped
    with pytest.raises(FormatError, match="limit of 100 levels"):
        Jobspec(looped)
    with pytest.raises(FormatError, match="limit of 100 levels"):
        Jobspec.decode(b"[" * 1_000_000)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"version": 2}, "version: must be 1"),
        ({"resources": shape.parse("slot{task}/node")}, "holds core, or core and gpu"),
        ({"resources": shape.parse("rack/slot{task}/core")}, "one slot, or one node with one slot"),
        ({"resources.0.count": "2+"}, "single whole number"),
        ({f"{GPU}.id": "0"}, "does not allow 'id' on a gpu"),
        ({"tasks": document()["tasks"] * 2}, "exactly one entry"),
        ({"tasks.0.count.per_slot": 2}, "must be 1"),
        ({"tasks.0.count": {"total": 1}}, "at least the number of nodes, 2"),
        ({"system.duration": ABSENT}, "requires 'duration'"),
    ],
)
def test_version_1_is_narrower(changes, message):
    jobspec = Jobspec(document(changes))
    with pytest.raises(FormatError, match=message):
        check_v1(jobspec)


SHARED = {
    "tasks.0.attributes": {"environment": {"B": "", "N": 4}},
    "attributes.user": {"tags": ["", "kept"]},
    "system.job": {"name": "shared"},
    "system.shell": {"options": {"output": {"stdout": {"type": "file", "path": ""}}}},
}
VARYING = {
    "tasks.0.command.0": "/bin/other",
    "tasks.0.command.1": "é",
    "tasks.0.attributes.environment.B": "b",
    "attributes.user.tags.0": "tag",
    "attributes.system.cwd": "/elsewhere",
    "attributes.system.environment.A": "2",
    "attributes.system.job.name": "",
    "attributes.system.shell.options.output.stdout.path": "out",
}


@pytest.mark.parametrize("changes", [{}, *({path: value} for path, value in VARYING.items()), VARYING])
def test_a_variant_is_the_jobspec_with_its_strings_filled_in(changes):
    payload = msgspec.json.encode(
        Sweep(document(SHARED), list(map(path_of, changes)), [tuple(changes.values())])
    )
    sweep = msgspec.json.decode(payload, type=Sweep)
    template = Template(Jobspec(sweep.jobspec), sweep.paths)
    template.check(sweep.rows[0])
    variant = Variant(template, sweep.rows[0])
    made, expected = variant.jobspec(), Jobspec(document(SHARED | changes))
    for attribute in (*Jobspec.__slots__, "name", "cwd", "shell_options"):
        assert getattr(made, attribute) == getattr(expected, attribute)
    assert (variant.name, variant.cwd) == (expected.name, expected.cwd)
    assert template.jobspec.document == document(SHARED)


@pytest.mark.parametrize(
    "dotted",
    ["resources.0.type", "tasks.0.slot", "tasks.0.command", "attributes.system.queue", "attributes.user"],
)
def test_what_decides_a_match_may_not_vary(dotted):
    assert not may_vary(path_of(dotted))
    with pytest.raises(FormatError, match="cannot differ"):
        Template(Jobspec(document()), [path_of(dotted)])


@pytest.mark.parametrize(
    ("paths", "message"),
    [
        ([("tasks", 0, "command", 2)], "no string there"),
        ([("tasks", 0, "command", -1)], "no string there"),
        ([("attributes", "system", "job", "name")], "no string there"),
        ([("tasks", 0, "command", 1)] * 2, "listed twice"),
    ],
)
def test_bad_paths(paths, message):
    with pytest.raises(FormatError, match=message):
        Template(Jobspec(document()), paths)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (["a"], "1 values for 2 paths"),
        (["", "a"], "must begin with the program"),
        (["a", "\0"], r"command\[1\]: holds a NUL"),
        (["a", "\udce9"], r"command\[1\]: .* not UTF-8"),
        (["a", 1], "must be a string"),
    ],
)
def test_bad_rows(row, message):
    template = Template(Jobspec(document()), [("tasks", 0, "command", 0), ("tasks", 0, "command", 1)])
    with pytest.raises(FormatError, match=message):
        template.check(row)
