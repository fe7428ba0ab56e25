"""The slot map: which cores and GPUs of which nodes each slot of a job got.

The scheduler writes it under `scheduling.slots` in R, unless the slots follow from `R_lite`.
docs/matching.md describes the format.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Any, Final

import msgspec
from msgspec import Meta, Struct

from pureflux.formats import idset
from pureflux.formats.errors import FormatError
from pureflux.formats.jobspec import Jobspec, Resource
from pureflux.formats.resource_set import ResourceSet

WRITER: Final = "pureflux"
VERSION: Final = 1
MAX_SLOTS: Final = 1 << 22


class Part(Struct, frozen=True):
    """What a slot has on one node. `nodeid` is the node's index among those of R."""

    nodeid: int
    cores: int
    gpus: int
    #: The counts that the slot asked for; for cores and GPUs that it did not name, the number that it holds.
    counts: Mapping[str, int]


class Slot(Struct, frozen=True):
    label: str
    parts: tuple[Part, ...]


class Share(Struct, frozen=True, omit_defaults=True):
    """Equal resources on each of some nodes, dealt evenly and in order to the slots of a `Run`."""

    nodes: str
    core: str = ""
    gpu: str = ""
    counts: dict[str, int] = {}


class Run(Struct, frozen=True):
    """Alike slots, as they are stored."""

    label: str
    count: Annotated[int, Meta(ge=1, le=MAX_SLOTS)]
    shares: list[Share]


def slots(jobspec: Jobspec, resources: ResourceSet) -> list[Slot]:
    """Every slot of a job, ordered by its first node and core. A slot includes the slots nested in it."""
    if not resources.nnodes:
        raise FormatError("R has no nodes")
    scheduling = own_scheduling(resources)
    if "slots" not in scheduling:
        return _derive(jobspec.resources, resources)
    try:
        runs = msgspec.convert(scheduling["slots"], list[Run])
    except msgspec.ValidationError as error:
        raise FormatError(f"scheduling.slots in R: {error}") from None
    found = [slot for run in runs for slot in _expand(run, resources.nnodes)]
    return sorted(found, key=lambda slot: (slot.parts[0].nodeid, slot.parts[0].cores & -slot.parts[0].cores))


def own_scheduling(resources: ResourceSet) -> Mapping[str, Any]:
    """R's `scheduling` key if pureflux wrote it, or else nothing."""
    scheduling = resources.scheduling
    if not scheduling or scheduling.get("writer") != WRITER:
        return {}
    if scheduling.get("version") != VERSION:
        found = scheduling.get("version")
        raise FormatError(
            f"scheduling.version in R is {found!r}, but this pureflux reads {VERSION}; upgrade it"
        )
    return scheduling


def is_plain(request: Sequence[Resource]) -> bool:
    """Whether `R_lite` says all that there is to say about an allocation for this request."""
    if len(request) != 1:
        return False
    slot = request[0]
    if slot.type == "node" and len(slot.children) == 1:
        slot = slot.children[0]
    if slot.type != "slot" or slot.exclusive is False:
        return False
    content = slot.children
    if len(content) == 1 and content[0].type == "node":
        if content[0].exclusive is False or content[0].count.maximum != 1:
            return False
        content = content[0].children
    return len({vertex.type for vertex in content}) == len(content) and all(
        vertex.type in ("core", "gpu")
        and vertex.count.fixed
        and vertex.exclusive is not False
        and vertex.id is None
        for vertex in content
    )


def split(ids: int, each: int, times: int) -> Iterator[int]:
    """The lowest ids of a set, as `times` sets of `each`."""
    for _ in range(times):
        taken = idset.lowest(ids, each)
        ids ^= taken
        yield taken


def _part(nodeid: int, cores: int, gpus: int, asked: Mapping[str, int]) -> Part:
    counts = {"node": 1}
    if cores:
        counts["core"] = cores.bit_count()
    if gpus:
        counts["gpu"] = gpus.bit_count()
    counts.update(asked)
    return Part(nodeid, cores, gpus, counts)


def _expand(run: Run, nnodes: int) -> Iterator[Slot]:
    dealt: list[list[Part]] = [[] for _ in range(run.count)]
    for share in run.shares:
        nodes, cores, gpus = idset.decode(share.nodes), idset.decode(share.core), idset.decode(share.gpu)
        width = nodes.bit_count()
        if not nodes or nodes >> nnodes or (width % run.count and run.count % width):
            raise FormatError(f"scheduling.slots in R: nodes {share.nodes!r} do not fit slot {run.label!r}")
        times = max(run.count // width, 1)
        core_sets, gpu_sets = (split(ids, ids.bit_count() // times, times) for ids in (cores, gpus))
        pieces = list(zip(core_sets, gpu_sets, strict=True))
        parts = [_part(nodeid, *piece, share.counts) for nodeid in idset.ids(nodes) for piece in pieces]
        for index, part in enumerate(parts):
            dealt[index * run.count // len(parts)].append(part)
    if not run.shares:
        raise FormatError(f"scheduling.slots in R: slot {run.label!r} has no node")
    return (Slot(run.label, tuple(sorted(parts, key=lambda part: part.nodeid))) for parts in dealt)


def _walk(request: Sequence[Resource], times: int = 1) -> Iterator[tuple[Resource, int]]:
    """Each vertex, with the least number of its instances."""
    for vertex in request:
        instances = times * vertex.count.minimum
        yield vertex, instances
        yield from _walk(vertex.children, instances)


def _derive(request: Sequence[Resource], resources: ResourceSet) -> list[Slot]:
    """Work the slots out from `R_lite`. Other schedulers' R has no more, even if the request is not plain."""
    vertices = list(_walk(request))
    kinds = [entry for entry in vertices if entry[0].type == "slot"]
    if len(kinds) != 1:
        raise FormatError("R has no slot map, which a job with several kinds of slot needs")
    slot, least = kinds[0]
    label = slot.label or ""
    wanted = resources.nslots or (least if slot.count.fixed else None)
    asked: Counter[str] = Counter()
    for vertex, instances in _walk(slot.children):
        asked[vertex.type] += instances
    nodes = [(cores, gpus) for _, _, cores, gpus in resources.nodes()]

    if width := asked.pop("node", 0):
        counts = {kind: total // width for kind, total in asked.items() if total >= width}
        parts = [_part(nodeid, cores, gpus, counts) for nodeid, (cores, gpus) in enumerate(nodes)]
        width = max(len(parts) // wanted, 1) if wanted else width
        return [Slot(label, tuple(parts[first : first + width])) for first in range(0, len(parts), width)]

    left = wanted or MAX_SLOTS
    most = -(-left // len(nodes)) if any(vertex.type == "node" for vertex, _ in vertices) else left
    found: list[Slot] = []
    for nodeid, (cores, gpus) in enumerate(nodes):
        limits = [
            ids.bit_count() // asked[kind] for kind, ids in (("core", cores), ("gpu", gpus)) if asked[kind]
        ]
        times = min(left, most, *limits or [-(-(wanted or 1) // len(nodes))])
        left -= times
        pieces = zip(split(cores, asked["core"], times), split(gpus, asked["gpu"], times), strict=True)
        found.extend(Slot(label, (_part(nodeid, *piece, asked),)) for piece in pieces)
    if len(found) < least:
        raise FormatError(f"R has room for {len(found)} of the job's {least} slots")
    return found
