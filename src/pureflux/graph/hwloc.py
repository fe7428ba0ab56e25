"""Reads a machine from hwloc's XML, of version 1 or 2."""

import re
from collections import Counter
from typing import Any, Final, NamedTuple
from xml.parsers import expat

from pureflux.formats.errors import FormatError, shown
from pureflux.formats.limits import MAX_DIGITS, MAX_DOCUMENT_BYTES, MAX_NESTING, MIB

_GPU_DEVICE: Final = re.compile(r"(cuda|nvml|rsmi|ze|opencl\d+d)\d+")
_MAX_OBJECTS: Final = 100_000
_MAX_SOCKETS: Final = 1024


class _Place(NamedTuple):
    """What an element takes from those around it."""

    cpus: int = 0
    in_core: bool = False
    #: The number of its PCI device, which may show one GPU under several names.
    device: int | None = None


def shape(data: bytes) -> list[dict[str, Any]]:
    """The inside of the machine, as an RFC 14 resources list."""
    if len(data) > MAX_DOCUMENT_BYTES:
        raise FormatError(f"the file is larger than the limit of {MAX_DOCUMENT_BYTES >> 20} MiB")
    reader = _Reader()
    parser = expat.ParserCreate()
    parser.StartElementHandler = reader.start
    parser.EndElementHandler = reader.end
    parser.StartDoctypeDeclHandler = _check_doctype
    try:
        parser.Parse(data, True)
    except FormatError as error:
        raise FormatError(f"line {parser.CurrentLineNumber}: {error}") from None
    except (expat.ExpatError, LookupError, ValueError) as error:
        raise FormatError(f"not XML: {error}; write the file with `lstopo --of xml`") from None
    return reader.shape()


def _check_doctype(name: str, system: str | None, public: str | None, has_declarations: bool) -> None:
    if has_declarations:
        raise FormatError("entities and other declarations are not allowed; hwloc writes none")


class _Reader:
    def __init__(self) -> None:
        self._open: list[_Place] = []
        self._objects: Counter[str] = Counter()
        self._sockets: list[int] = []
        #: How much of each type is local to each set of CPUs.
        self._found: Counter[tuple[str, int]] = Counter()
        self._gpus: set[int] = set()

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        if not self._open and tag != "topology":
            raise FormatError(f"expected hwloc's <topology>, not {shown(tag)}")
        if len(self._open) >= MAX_NESTING:
            raise FormatError(f"nested deeper than the limit of {MAX_NESTING} levels")
        place = self._open[-1] if self._open else _Place()
        self._open.append(self._object(attributes, place) if tag == "object" else place)

    def end(self, tag: str) -> None:
        self._open.pop()

    def _object(self, attributes: dict[str, str], place: _Place) -> _Place:
        kind = attributes.get("type", "")
        self._objects["all"] += 1
        self._objects["machines"] += kind == "Machine"
        number = self._objects["all"]
        if number > _MAX_OBJECTS or len(self._sockets) > _MAX_SOCKETS:
            raise FormatError(f"the limits are {_MAX_OBJECTS} objects and {_MAX_SOCKETS} sockets")
        if self._objects["machines"] > 1:
            raise FormatError("the file has several machines; describe one")
        if "cpuset" in attributes:
            place = place._replace(cpus=_cpuset(attributes["cpuset"]))
        if not re.fullmatch(f"[0-9]{{1,{MAX_DIGITS}}}", memory := attributes.get("local_memory", "0")):
            raise FormatError(f"local_memory must be a number of bytes, not {shown(memory)}")
        if int(memory):
            self._found["memory", place.cpus] += int(memory)
        if kind in ("Package", "Socket"):
            self._sockets.append(place.cpus)
        elif kind in ("Core", "PU") and not place.in_core:
            self._found["core", place.cpus] += 1
            return place._replace(in_core=True)
        elif kind == "PCIDev":
            return place._replace(device=number)
        elif kind == "OSDev" and _GPU_DEVICE.fullmatch(attributes.get("name", "")):
            self._found["gpu", place.cpus] += (place.device or number) not in self._gpus
            self._gpus.add(place.device or number)
        return place

    def shape(self) -> list[dict[str, Any]]:
        # Version 1 may put NUMA nodes and buses above a socket, so CPUs tell what is local, not nesting.
        sockets: dict[int, Counter[str]] = {cpus: Counter() for cpus in self._sockets}
        loose: Counter[str] = Counter()
        for (kind, cpus), amount in self._found.items():
            local = (content for own, content in sockets.items() if cpus and cpus & own == cpus)
            next(local, loose)[kind] += amount
        if not any(kind == "core" for kind, _ in self._found):
            raise FormatError("the topology has no cores")
        filled = (parts for content in sockets.values() if (parts := _parts(content)))
        return [*({"type": "socket", "count": 1, "with": parts} for parts in filled), *_parts(loose)]


def _parts(content: Counter[str]) -> list[dict[str, Any]]:
    parts: list[dict[str, Any]] = [{"type": kind, "count": content[kind]} for kind in ("core", "gpu")]
    parts.append({"type": "memory", "count": content["memory"] // MIB, "unit": "MB"})
    return [part for part in parts if part["count"]]


def _cpuset(text: str) -> int:
    """Words of 32 bits, highest first. An empty one is 0, and 0xf...f stands for all that are higher."""
    words = text.removeprefix("0xf...f").split(",")
    if len(words) > 1024 or not all(re.fullmatch(r"(0x[0-9a-fA-F]{1,8})?", word) for word in words):
        raise FormatError(f"{shown(text)} is not a cpuset")
    return int("".join(word[2:].zfill(8) for word in words), 16)
