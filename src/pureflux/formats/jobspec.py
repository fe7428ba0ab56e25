"""The canonical jobspec (RFC 14): what a job asks for and what it runs."""

from collections.abc import Iterator
from typing import Any

import msgspec

from pureflux.formats import count, size, values
from pureflux.formats.constraint import Constraint
from pureflux.formats.constraint import parse as parse_constraint
from pureflux.formats.count import Count
from pureflux.formats.errors import FormatError, closest, shown, suggestion
from pureflux.formats.limits import (
    MAX_COUNT,
    MAX_DEPTH,
    MAX_DURATION,
    MAX_JOBSPEC_BYTES,
    MAX_LINE_LENGTH,
    MAX_TASK_ENTRIES,
    MAX_TASKS,
    MAX_VERTICES,
)
from pureflux.formats.values import Path

_TOP_KEYS = ("version", "resources", "tasks", "attributes")
_VERTEX_KEYS = ("type", "count", "with", "label", "unit", "exclusive", "id")
_TASK_KEYS = ("command", "slot", "count", "distribution", "attributes")
_TASK_COUNT_KEYS = ("per_slot", "total", "per_resource")
_SYSTEM = ("attributes", "system")
_SYSTEM_KEYS = (
    *("duration", "cwd", "environment", "job", "shell", "files", "constraints", "dependencies"),
    *("queue", "bank", "project", "preemptible-after"),
)

Environment = dict[str, str | None]
"""Variables by name; None unsets one."""


class Resource(msgspec.Struct, frozen=True):
    """A vertex of the request. A key that the jobspec leaves out is None."""

    type: str
    count: Count
    children: tuple["Resource", ...] = ()
    label: str | None = None
    unit: str | None = None
    exclusive: bool | None = None
    id: str | None = None

    def walk(self) -> Iterator["Resource"]:
        """This vertex and all below it, depth first."""
        yield self
        for child in self.children:
            yield from child.walk()


class Task(msgspec.Struct, frozen=True):
    """An entry of `tasks`. Exactly one of `per_slot`, `total` and `per_resource` is set."""

    command: tuple[str, ...]
    slot: str
    per_slot: int | None = None
    total: int | None = None
    per_resource: tuple[str, int] | None = None
    distribution: str | None = None
    environment: Environment = {}


class Jobspec:
    """A valid jobspec. It shares `document` with its maker, so neither may change it afterwards."""

    __slots__ = ("constraint", "document", "duration", "environment", "resources", "system", "tasks")

    def __init__(self, document: object) -> None:
        if not isinstance(document, dict):
            raise FormatError(
                f"a jobspec is a mapping with version, resources, tasks and attributes, not {shown(document)}"
            )
        _check_encodable(document)
        values.require_keys(document, (), _TOP_KEYS)
        values.whole(document["version"], ("version",), 1, MAX_COUNT)
        reader = _ResourceReader()
        self.document: dict[str, Any] = document
        self.resources: tuple[Resource, ...] = reader.vertices(document["resources"], ("resources",), 1)
        self.tasks: tuple[Task, ...] = _read_tasks(document["tasks"], reader.slots)
        self.system: dict[str, Any] = _read_system(document["attributes"])
        self.duration: float = _read_seconds(self.system, "duration")
        self.environment: Environment = _read_environment(self.system, _SYSTEM)
        self.constraint: Constraint | None = None
        if "constraints" in self.system:
            self.constraint = parse_constraint(self.system["constraints"], (*_SYSTEM, "constraints"))

    @classmethod
    def decode(cls, data: bytes | str) -> "Jobspec":
        """Read a jobspec from JSON."""
        check_size(len(data))
        return cls(values.decode_json(data, "the jobspec"))

    def encode(self) -> bytes:
        """The jobspec as JSON."""
        return msgspec.json.encode(self.document)

    def with_strings(self, document: dict[str, Any]) -> "Jobspec":
        """The jobspec of a copy of our document that differs only in strings which a sweep has checked."""
        other = object.__new__(Jobspec)
        other.document = document
        other.resources, other.duration, other.constraint = self.resources, self.duration, self.constraint
        other.system = (document["attributes"] or {}).get("system", self.system)
        other.environment = _same_variables(self.environment, self.system, other.system)
        other.tasks = self.tasks
        if document["tasks"] is not self.document["tasks"]:
            other.tasks = tuple(map(_same_task, self.tasks, self.document["tasks"], document["tasks"]))
        return other

    @property
    def cwd(self) -> str | None:
        return self.system.get("cwd")

    @property
    def name(self) -> str:
        """The name that was given, or else that of the first program."""
        given: str | None = self.system.get("job", {}).get("name")
        return given or program_name(self.tasks[0].command[0])

    @property
    def shell_options(self) -> dict[str, Any]:
        options: dict[str, Any] = self.system.get("shell", {}).get("options", {})
        return options

    @property
    def files(self) -> dict[str, Any]:
        """The RFC 37 archive of the files that the job carries."""
        files: dict[str, Any] = self.system.get("files", {})
        return files

    def warnings(self) -> list[str]:
        """A line for each unknown system attribute that looks like a misspelling of a known one."""
        return [
            f"{values.place((*_SYSTEM, key))} has no effect; did you mean {known!r}?"
            for key in list(self.system)[:100]
            if key not in _SYSTEM_KEYS and (known := closest(key, _SYSTEM_KEYS, likeness=0.8))
        ]


def program_name(program: str) -> str:
    """The default name of a job that runs `program`."""
    return program.rpartition("/")[2] or program


def check_size(nbytes: int) -> None:
    """Refuse a jobspec whose JSON has this many bytes, if that is too many."""
    if nbytes > MAX_JOBSPEC_BYTES:
        raise FormatError(
            f"the jobspec, with its files and environment, exceeds the limit of {MAX_JOBSPEC_BYTES >> 20} MiB; "
            "put large inputs on a shared file system"
        )


def check_os_text(value: object, path: Path) -> str:
    """A string that the operating system will be given."""
    text = values.text(value, path)
    if "\0" in text:
        values.refuse(path, "holds a NUL character, which no program can be given; remove it")
    return text


def check_v1(jobspec: Jobspec) -> None:
    """Refuse a jobspec that breaks the narrower rules of version 1 (RFC 25)."""
    document = jobspec.document
    if document["version"] != 1:
        values.refuse(("version",), f"must be 1, not {document['version']}")
    nodes = _check_v1_resources(document["resources"])
    if len(jobspec.tasks) != 1:
        values.refuse(("tasks",), "version 1 allows exactly one entry")
    values.allow_keys(document["tasks"][0], ("tasks", 0), ("command", "slot", "count"))
    values.allow_keys(document["tasks"][0]["count"], ("tasks", 0, "count"), ("per_slot", "total"))
    task = jobspec.tasks[0]
    if task.per_slot not in (None, 1):
        values.refuse(("tasks", 0, "count", "per_slot"), "must be 1 in version 1; ask for more slots")
    # RFC 25 also caps the total at the number of slots, but its own use case 2.1 has five tasks in four.
    if task.total is not None and task.total < nodes:
        values.refuse(("tasks", 0, "count", "total"), f"must be at least the number of nodes, {nodes}")
    if "duration" not in jobspec.system:
        values.refuse(_SYSTEM, "version 1 requires 'duration'; 0 means no limit")


def _check_v1_resources(vertices: list[dict[str, Any]]) -> int:
    """Check for `slot/core`, with an optional node above and gpu beside, and return the number of nodes."""
    path: Path = ("resources",)
    nodes = 1
    if [vertex["type"] for vertex in vertices] == ["node"]:
        _check_v1_vertex(vertices[0], (*path, 0), ("with", "exclusive"))
        nodes, vertices, path = vertices[0]["count"], vertices[0].get("with", []), (*path, 0, "with")
    if [vertex["type"] for vertex in vertices] != ["slot"]:
        values.refuse(path, "version 1 allows one slot, or one node with one slot")
    _check_v1_vertex(vertices[0], (*path, 0), ("with", "exclusive"))
    vertices, path = vertices[0]["with"], (*path, 0, "with")
    if sorted(vertex["type"] for vertex in vertices) not in (["core"], ["core", "gpu"]):
        values.refuse(path, "a slot of version 1 holds core, or core and gpu")
    for index, vertex in enumerate(vertices):
        _check_v1_vertex(vertex, (*path, index), ())
    return nodes


def _check_v1_vertex(vertex: dict[str, Any], path: Path, also_allowed: tuple[str, ...]) -> None:
    for key in vertex:
        if key not in ("type", "count", "unit", "label", *also_allowed):
            values.refuse(path, f"version 1 does not allow {key!r} on a {vertex['type']}")
    if not isinstance(vertex["count"], int):
        values.refuse((*path, "count"), "must be a single whole number in version 1")


def _same_task(task: Task, old: dict[str, Any], new: dict[str, Any]) -> Task:
    """A task that was read from `old`, with the strings of `new`."""
    command = task.command if new["command"] is old["command"] else tuple(new["command"])
    environment = _same_variables(task.environment, old.get("attributes", {}), new.get("attributes", {}))
    return Task(
        command, task.slot, task.per_slot, task.total, task.per_resource, task.distribution, environment
    )


def _same_variables(environment: Environment, old: dict[str, Any], new: dict[str, Any]) -> Environment:
    """An environment that was read from the attributes `old`, with the strings of `new`."""
    before, after = old.get("environment"), new.get("environment")
    if after is None or after is before:
        return environment
    return after if environment is before else _read_environment(new, ())


def _check_encodable(document: dict[str, Any]) -> None:
    values.check_json(document)
    try:
        encoded = msgspec.json.encode(document)
    except (ValueError, TypeError) as error:
        values.check_utf8(document)
        raise FormatError(f"the jobspec cannot be written as JSON: {error}") from None
    check_size(len(encoded))


class _ResourceReader:
    """Reads the tree of resources, and notes its labels."""

    def __init__(self) -> None:
        self.slots: dict[str, Resource] = {}
        self._labels: dict[str, Path] = {}
        self._vertices = 0

    def vertices(self, value: object, path: Path, depth: int) -> tuple[Resource, ...]:
        items = values.sequence(value, path)
        self._vertices += len(items)
        if not items:
            values.refuse(path, "must list at least one resource, such as {type: core, count: 1}")
        if depth > MAX_DEPTH:
            values.refuse(path, f"resources nest deeper than the limit of {MAX_DEPTH} levels")
        if self._vertices > MAX_VERTICES:
            values.refuse(
                path, f"a jobspec lists at most {MAX_VERTICES} resources; use counts for equal ones"
            )
        return tuple([self._vertex(item, (*path, index), depth) for index, item in enumerate(items)])

    def _vertex(self, value: object, path: Path, depth: int) -> Resource:
        fields = values.mapping(value, path)
        values.allow_keys(fields, path, _VERTEX_KEYS)
        values.require_keys(fields, path, ("type", "count"))
        kind = values.name(fields["type"], (*path, "type"))
        try:
            how_many = count.parse(fields["count"])
        except FormatError as error:
            values.refuse((*path, "count"), error)
        label = self._label(fields["label"], path) if "label" in fields else None
        unit = _read_unit(fields["unit"], kind, (*path, "unit")) if "unit" in fields else None
        identifiers = values.name(fields["id"], (*path, "id")) if "id" in fields else None
        exclusive = fields.get("exclusive")
        if "exclusive" in fields and not isinstance(exclusive, bool):
            values.refuse((*path, "exclusive"), f"must be true or false, not {shown(exclusive)}")
        children = self.vertices(fields["with"], (*path, "with"), depth + 1) if "with" in fields else ()
        resource = Resource(kind, how_many, children, label, unit, exclusive, identifiers)
        if kind == "slot":
            if label is None:
                values.refuse(path, "a slot needs a label, by which tasks name it; add 'label: task'")
            if not children:
                values.refuse(path, "a slot needs resources; add 'with: [{type: core, count: 1}]'")
            self.slots[label] = resource
        return resource

    def _label(self, value: object, path: Path) -> str:
        label = values.name(value, (*path, "label"))
        if label in self._labels:
            other = values.place(self._labels[label])
            values.refuse((*path, "label"), f"{shown(label)} is already the label of {other}; choose another")
        self._labels[label] = path
        return label


def _read_unit(value: object, kind: str, path: Path) -> str | None:
    if values.text(value, path) == "":
        return None
    unit = values.name(value, path)
    if kind == "memory" and size.unit_bytes(unit) is None:
        values.refuse(path, f"{shown(unit)} is not a unit of memory; use B, KB, MB, GB, TB or PB")
    return unit


def _read_tasks(value: object, slots: dict[str, Resource]) -> tuple[Task, ...]:
    entries = values.sequence(value, ("tasks",))
    if not entries:
        values.refuse(("tasks",), "must list at least one task, with a command, a slot and a count")
    if len(entries) > MAX_TASK_ENTRIES:
        values.refuse(("tasks",), f"has at most {MAX_TASK_ENTRIES} entries; use counts for equal ones")
    return tuple([_read_task(entry, ("tasks", index), slots) for index, entry in enumerate(entries)])


def _read_task(value: object, path: Path, slots: dict[str, Resource]) -> Task:
    fields = values.mapping(value, path)
    values.allow_keys(fields, path, _TASK_KEYS)
    values.require_keys(fields, path, ("command", "slot", "count"))
    command = _read_command(fields["command"], (*path, "command"))
    label = values.text(fields["slot"], (*path, "slot"))
    if label not in slots:
        fix = suggestion(label, slots) if slots else "add one to the resources"
        values.refuse((*path, "slot"), f"no slot has the label {shown(label)}; {fix}")
    per_slot, total, per_resource = _read_task_count(fields["count"], (*path, "count"), slots[label])
    distribution = None
    if "distribution" in fields:
        distribution = values.text(fields["distribution"], (*path, "distribution"))
    attributes = values.mapping(fields.get("attributes", {}), (*path, "attributes"))
    environment = _read_environment(attributes, (*path, "attributes"))
    return Task(command, label, per_slot, total, per_resource, distribution, environment)


def _read_command(value: object, path: Path) -> tuple[str, ...]:
    if isinstance(value, str):
        words = _split_command(check_os_text(value, path), path)
    elif isinstance(value, (list, tuple)):
        words = [check_os_text(word, (*path, index)) for index, word in enumerate(value)]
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


def _read_environment(holder: dict[str, Any], holder_path: Path) -> Environment:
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
    return str(value) if type(value) in (int, float) else check_os_text(value, path)


def _read_system(value: object) -> dict[str, Any]:
    """Check the attributes, but for those that Jobspec parses, and return the system's."""
    attributes = {} if value is None else values.mapping(value, ("attributes",))
    for key in attributes:
        if key in _SYSTEM_KEYS:
            values.refuse(("attributes",), f"{key!r} belongs under attributes.system; move it there")
    values.allow_keys(attributes, ("attributes",), ("system", "user"))
    values.mapping(attributes.get("user", {}), ("attributes", "user"))
    system = values.mapping(attributes.get("system", {}), _SYSTEM)
    for key, item in system.items():
        path = (*_SYSTEM, key)
        match key:
            case "cwd" | "queue" | "bank" | "project":
                check_os_text(item, path)
            case "shell":
                values.mapping(values.mapping(item, path).get("options", {}), (*path, "options"))
            case "job":
                for name, text in values.mapping(item, path).items():
                    check_os_text(text, (*path, name))
            case "preemptible-after":
                _read_seconds(system, key)
            case "dependencies":
                _check_dependencies(item, path)
            case "files":
                from pureflux.formats import archive

                archive.entries(values.mapping(item, path), path)
    return system


def _read_seconds(system: dict[str, Any], key: str) -> float:
    value, path = system.get(key, 0), (*_SYSTEM, key)
    if isinstance(value, str):
        values.refuse(path, f"must be a number of seconds, such as 3600 for an hour, not {shown(value)}")
    return values.seconds(value, path, MAX_DURATION)


def _check_dependencies(value: object, path: Path) -> None:
    for index, item in enumerate(values.sequence(value, path)):
        where = (*path, index)
        dependency = values.mapping(item, where)
        values.require_keys(dependency, where, ("scheme", "value"))
        values.name(dependency["scheme"], (*where, "scheme"))
        values.text(dependency["value"], (*where, "value"))
