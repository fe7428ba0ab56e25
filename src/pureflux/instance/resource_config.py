"""The [resource] table: what the hosts have, said before their brokers start."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct

from pureflux.formats import document, hostlist, idset, shape, values
from pureflux.formats.constraint import check_property_name
from pureflux.formats.errors import FormatError
from pureflux.formats.resource_set import Group, ResourceSet
from pureflux.graph import cluster

Tolerance = Literal["strict", "allow-extra", "allow-missing", "ignore"]


class Entry(Struct, frozen=True):
    hosts: str
    cores: str = ""
    gpus: str = ""
    properties: tuple[str, ...] = ()
    shape: str = ""


class Verify(Struct, frozen=True):
    default: Tolerance = "strict"
    hostname: Tolerance | None = None
    core: Tolerance | None = None
    gpu: Tolerance | None = None
    memory: Tolerance | None = None


class Resource(Struct, frozen=True):
    config: tuple[Entry, ...] | None = None
    path: str | None = None
    #: The path of a graph, which becomes R's `scheduling` key.
    scheduling: str | None = None
    #: Ranks or hosts. It is a number if --conf has read one rank as JSON.
    exclude: str | int = ""
    noverify: bool = False
    verify: bool | Verify | None = None

    @property
    def describes_hosts(self) -> bool:
        return self.config is not None or self.path is not None

    def tolerance(self, kind: Literal["hostname", "core", "gpu", "memory"]) -> Tolerance:
        if self.noverify or self.verify is False:
            return "ignore"
        if self.verify is None:
            return "ignore" if kind == "gpu" else "allow-extra"
        table = Verify() if self.verify is True else self.verify
        return getattr(table, kind) or table.default


class _Node(Struct):
    inside: list[dict[str, Any]] = []
    cores: int = 0
    gpus: int = 0
    properties: list[str] = []


def declared(section: Resource, brokers: Sequence[str] | None = None) -> ResourceSet | None:
    """The configured resources, if there are any. `brokers` has the host of each rank."""
    any_names = section.tolerance("hostname") == "ignore"
    if section.config is not None:
        nodes = _read_entries(section.config)
        with _about("resource.config"):
            found = _assemble(nodes, _in_rank_order(list(nodes), brokers, any_names=any_names))
    elif section.path is not None:
        with _about(f"resource.path: {section.path}"):
            given = cluster.from_document(_load(section.path))
            found = given.reorder(_in_rank_order(given.hosts, brokers, any_names=any_names))
    elif section.scheduling is not None:
        raise FormatError("resource.scheduling amends resource.config or resource.path; add one of them")
    else:
        return None
    if section.scheduling is not None:
        with _about(f"resource.scheduling: {section.scheduling}"):
            found = found.replace(scheduling=values.mapping(_load(section.scheduling), ()))
            cluster.description_of(found)
    return found


def excluded(section: Resource, resources: ResourceSet) -> int:
    with _about("resource.exclude"):
        return resources.find(str(section.exclude))


@contextmanager
def _about(place: str) -> Iterator[None]:
    try:
        yield
    except FormatError as error:
        raise FormatError(f"{place}: {error}") from None


def _load(path: str) -> object:
    try:
        return document.load(Path(path).read_bytes())
    except OSError as error:
        raise FormatError(error.strerror) from None


def _read_entries(entries: Sequence[Entry]) -> dict[str, _Node]:
    """What the entries add up to for each host, in the order of first mention."""
    nodes: dict[str, _Node] = {}
    for index, entry in enumerate(entries):
        place = f"resource.config[{index}]"
        with _about(f"{place}.hosts"):
            if not (hosts := hostlist.expand(entry.hosts)):
                raise FormatError('names no host; write a hostlist, as in "node[0-3]"')
        with _about(f"{place}.cores of {entry.hosts}"):
            cores = idset.decode(entry.cores)
        with _about(f"{place}.gpus of {entry.hosts}"):
            gpus = idset.decode(entry.gpus)
        with _about(f"{place}.properties of {entry.hosts}"):
            for name in entry.properties:
                check_property_name(name)
        with _about(f"{place}.shape of {entry.hosts}"):
            inside = _read_shape(entry.shape) if entry.shape else []
        for host in dict.fromkeys(hosts):
            node = nodes.setdefault(host, _Node())
            node.inside += inside
            node.cores |= cores
            node.gpus |= gpus
            node.properties += entry.properties
    if not nodes:
        raise FormatError("resource.config has no entries; add one with hosts and cores, or remove it")
    return nodes


def _read_shape(text: str) -> list[dict[str, Any]]:
    inside = shape.parse(text)
    if any(vertex["type"] == "node" for vertex in inside):
        raise FormatError('describe only the inside of a host, as in "socket=2/core=16"')
    cluster.inventory([{"type": "node", "count": 1, "with": inside}])
    return inside


def _in_rank_order(named: Sequence[str], brokers: Sequence[str] | None, *, any_names: bool) -> Sequence[str]:
    if brokers is None:
        return named
    known, present = set(named), set(brokers)
    if known == present:
        return brokers
    if any_names and len(named) == len(brokers):
        return named
    if strangers := [host for host in named if host not in present]:
        raise FormatError(
            f"the instance has no broker on {hostlist.compress(strangers)}; "
            f"name its own hosts, which are {hostlist.compress(dict.fromkeys(brokers))}"
        )
    missing = hostlist.compress(host for host in dict.fromkeys(brokers) if host not in known)
    raise FormatError(f"nothing is said of {missing}; add it, and to keep jobs off it, set resource.exclude")


def _assemble(nodes: dict[str, _Node], hosts: Sequence[str]) -> ResourceSet:
    runs = itertools.groupby(nodes[host].inside for host in hosts)
    shaped = cluster.inventory(
        [{"type": "node", "count": len(list(run)), "with": inside} for inside, run in runs], hosts
    )
    alike: dict[tuple[int, int], int] = {}
    properties: dict[str, int] = {}
    for rank, host, cores, gpus in shaped.nodes():
        kind = cores | nodes[host].cores, gpus | nodes[host].gpus
        alike[kind] = alike.get(kind, 0) | 1 << rank
        for name in nodes[host].properties:
            properties[name] = properties.get(name, 0) | 1 << rank
    if coreless := sum(ranks for (cores, _), ranks in alike.items() if not cores):
        raise FormatError(
            f'no cores are given for {shaped.restrict(coreless).nodelist}; add some, as in cores = "0-7"'
        )
    groups = [Group(ranks, cores, gpus) for (cores, gpus), ranks in alike.items()]
    return ResourceSet(groups, hosts, properties=properties, scheduling=shaped.scheduling)
