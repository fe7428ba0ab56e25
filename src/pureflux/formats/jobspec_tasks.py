"""The `tasks` of a jobspec: its commands, their counts and their environments."""

from typing import Any

import msgspec

from pureflux.formats import values
from pureflux.formats.errors import shown, suggestion
from pureflux.formats.jobspec_resources import Resource
from pureflux.formats.limits import MAX_LINE_LENGTH, MAX_TASK_ENTRIES, MAX_TASKS
from pureflux.formats.values import Path

_TASK_KEYS = ("command", "slot", "count", "distribution", "attributes")
_TASK_COUNT_KEYS = ("per_slot", "total", "per_resource")

Environment = dict[str, str | None]
"""Variables by name; None unsets one."""


class Task(msgspec.Struct, frozen=True):
    """An entry of `tasks`. Exactly one of `per_slot`, `total` and `per_resource` is set."""

    command: tuple[str, ...]
    slot: str
    per_slot: int | None = None
    total: int | None = None
    per_resource: tuple[str, int] | None = None
    distribution: str | None = None
    environment: Environment = {}


def read_tasks(value: object, labelled: dict[str, Resource]) -> tuple[Task, ...]:
    entries = values.sequence(value, ("tasks",))
    if not entries:
        values.refuse(("tasks",), "must list at least one task, with a command, a slot and a count")
    if len(entries) > MAX_TASK_ENTRIES:
        values.refuse(("tasks",), f"has at most {MAX_TASK_ENTRIES} entries; use counts for equal ones")
    return tuple([_read_task(entry, ("tasks", index), labelled) for index, entry in enumerate(entries)])


def _read_task(value: object, path: Path, labelled: dict[str, Resource]) -> Task:
    fields = values.mapping(value, path)
    values.allow_keys(fields, path, _TASK_KEYS)
    values.require_keys(fields, path, ("command", "slot", "count"))
    command = _read_command(fields["command"], (*path, "command"))
    label = values.text(fields["slot"], (*path, "slot"))
    slot = _find_slot(label, (*path, "slot"), labelled)
    per_slot, total, per_resource = _read_task_count(fields["count"], (*path, "count"), slot)
    distribution = None
    if "distribution" in fields:
        distribution = values.text(fields["distribution"], (*path, "distribution"))
    attributes = values.mapping(fields.get("attributes", {}), (*path, "attributes"))
    environment = read_environment(attributes, (*path, "attributes"))
    return Task(command, label, per_slot, total, per_resource, distribution, environment)


def _find_slot(label: str, path: Path, labelled: dict[str, Resource]) -> Resource:
    if label not in labelled:
        slots = [name for name, vertex in labelled.items() if vertex.type == "slot"]
        fix = suggestion(label, slots) if slots else "add one to the resources"
        values.refuse(path, f"no slot has the label {shown(label)}; {fix}")
    vertex = labelled[label]
    if vertex.type != "slot":
        values.refuse(
            path, f"{shown(label)} labels a resource of type {shown(vertex.type)}; it must be 'slot'"
        )
    return vertex


def _read_command(value: object, path: Path) -> tuple[str, ...]:
    if isinstance(value, str):
        words = _split_command(values.os_text(value, path), path)
    elif isinstance(value, (list, tuple)):
        words = [values.os_text(word, (*path, index)) for index, word in enumerate(value)]
    else:
        fix = "; put it in quotes" if isinstance(value, (int, float)) else ""
        values.refuse(path, f"must be a list of strings, or one string, not {shown(value)}{fix}")
    if not words or not words[0]:
        values.refuse(path, "must begin with the program to run")
    return tuple(words)


def _split_command(line: str, path: Path) -> list[str]:
    import shlex

    if len(line) > MAX_LINE_LENGTH:
        values.refuse(path, f"as one string it has at most {MAX_LINE_LENGTH} characters; write it as a list")
    try:
        return shlex.split(line)
    except ValueError as error:
        values.refuse(path, f"cannot be split into words ({str(error).lower()}); mend it, or write a list")


def _read_task_count(
    value: object, path: Path, slot: Resource
) -> tuple[int | None, int | None, tuple[str, int] | None]:
    if not isinstance(value, dict):
        values.refuse(path, f"must be a mapping such as {{per_slot: 1}} or {{total: 8}}, not {shown(value)}")
    given = [key for key in _TASK_COUNT_KEYS if key in value]
    if not given:
        values.allow_keys(value, path, _TASK_COUNT_KEYS)
    if len(given) != 1:
        values.refuse(path, "give exactly one of per_slot, total and per_resource")
    key = given[0]
    path = (*path, key)
    if key == "per_resource":
        return None, None, _read_per_resource(value[key], path, slot)
    number = values.whole(value[key], path, 1, MAX_TASKS)
    return (number, None, None) if key == "per_slot" else (None, number, None)


def _read_per_resource(value: object, path: Path, slot: Resource) -> tuple[str, int]:
    fields = values.mapping(value, path)
    values.require_keys(fields, path, ("type", "count"))
    kind = values.text(fields["type"], (*path, "type"))
    kinds = dict.fromkeys(vertex.type for vertex in slot.walk() if vertex.type != "slot")
    if kind not in kinds:
        problem = f"the slot {shown(slot.label)} lists no {shown(kind)}; {suggestion(kind, kinds)}"
        values.refuse((*path, "type"), problem)
    return kind, values.whole(fields["count"], (*path, "count"), 1, MAX_TASKS)


def read_environment(holder: dict[str, Any], holder_path: Path) -> Environment:
    """The `environment` of the system's or a task's attributes, with numbers turned into their text."""
    if "environment" not in holder:
        return {}
    path = (*holder_path, "environment")
    variables = values.mapping(holder["environment"], path)
    names = "".join(variables)
    if "=" in names or "\0" in names or "" in variables:
        bad = next(name for name in variables if not name or "=" in name or "\0" in name)
        values.refuse(path, f"{shown(bad)} cannot name a variable; write NAME: value, with no '=' or NUL")
    try:
        if "\0" not in "".join(variables.values()):
            return variables
    except TypeError:
        pass
    return {name: _read_variable(value, (*path, name)) for name, value in variables.items()}


def _read_variable(value: object, path: Path) -> str | None:
    if value is None:
        return None
    return str(value) if type(value) in (int, float) else values.os_text(value, path)


def same_task(task: Task, old: dict[str, Any], new: dict[str, Any]) -> Task:
    """A task that was read from `old`, with the strings of `new`."""
    command = task.command if new["command"] is old["command"] else tuple(new["command"])
    environment = same_variables(task.environment, old.get("attributes", {}), new.get("attributes", {}))
    return Task(
        command, task.slot, task.per_slot, task.total, task.per_resource, task.distribution, environment
    )


def same_variables(environment: Environment, old: dict[str, Any], new: dict[str, Any]) -> Environment:
    """An environment that was read from the attributes `old`, with the strings of `new`."""
    before, after = old.get("environment"), new.get("environment")
    if after is None or after is before:
        return environment
    return after if environment is before else read_environment(new, ())
