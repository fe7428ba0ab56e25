"""The `resources` of a jobspec: the tree of what a job asks for."""

from collections.abc import Iterator
from typing import Any

import msgspec

from pureflux.formats import count, size, values
from pureflux.formats.count import Count
from pureflux.formats.errors import FormatError, shown
from pureflux.formats.limits import MAX_DEPTH, MAX_VERTICES
from pureflux.formats.values import Path

_VERTEX_KEYS = ("type", "count", "with", "label", "unit", "exclusive", "id")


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


class ResourceReader:
    """Reads the tree of resources, and notes its labels."""

    def __init__(self) -> None:
        self.labelled: dict[str, Resource] = {}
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
        if label is not None:
            self.labelled[label] = resource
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


def check_v1_resources(vertices: list[dict[str, Any]]) -> int:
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
