"""R (RFC 20): a concrete set of nodes, cores and GPUs."""

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from operator import and_, or_
from typing import Any

import msgspec

from pureflux.formats import hostlist, idset, values
from pureflux.formats.constraint import check_property_name
from pureflux.formats.errors import FormatError, shown
from pureflux.formats.limits import MAX_COUNT, MAX_HOSTS
from pureflux.formats.values import Path

_EXECUTION = ("R", "execution")


class Group(msgspec.Struct, frozen=True):
    """Ranks that each have the same cores and GPUs. All three are masks."""

    ranks: int
    cores: int
    gpus: int = 0


class ResourceSet:
    """An immutable R. The constructor trusts its caller: no rank is in two groups, and `hosts` has
    one name for each rank, in ascending order of rank.

    The result of `|`, `&`, `-` and `restrict` has the times and attributes of the left side, and no
    `nslots` or `scheduling`, which describe only the set that they came with.
    """

    __slots__ = (
        "attributes",
        "expiration",
        "groups",
        "hosts",
        "nslots",
        "properties",
        "ranks",
        "scheduling",
        "starttime",
    )

    def __init__(
        self,
        groups: Iterable[Group] = (),
        hosts: Sequence[str] = (),
        *,
        properties: Mapping[str, int] | None = None,
        starttime: float = 0.0,
        expiration: float = 0.0,
        nslots: int | None = None,
        scheduling: dict[str, Any] | None = None,
        attributes: dict[str, Any] | None = None,
    ) -> None:
        self.groups = tuple(groups)
        self.hosts = tuple(hosts)
        self.properties: Mapping[str, int] = properties or {}
        self.starttime = starttime
        self.expiration = expiration
        self.nslots = nslots
        self.scheduling = scheduling
        self.attributes = attributes
        self.ranks = 0
        for group in self.groups:
            self.ranks |= group.ranks

    @property
    def nnodes(self) -> int:
        return len(self.hosts)

    @property
    def ncores(self) -> int:
        return sum([group.ranks.bit_count() * group.cores.bit_count() for group in self.groups])

    @property
    def ngpus(self) -> int:
        return sum([group.ranks.bit_count() * group.gpus.bit_count() for group in self.groups])

    @property
    def nodelist(self) -> str:
        return self.hosts[0] if len(self.hosts) == 1 else hostlist.compress(self.hosts)

    def nodes(self) -> Iterator[tuple[int, str, int, int]]:
        """(rank, host, cores, gpus) for each node, in ascending order of rank."""
        if len(self.groups) == 1:
            only = self.groups[0]
            for rank, host in zip(idset.ids(only.ranks), self.hosts, strict=True):
                yield rank, host, only.cores, only.gpus
            return
        group_of = {rank: group for group in self.groups for rank in idset.ids(group.ranks)}
        for rank, host in zip(sorted(group_of), self.hosts, strict=True):
            yield rank, host, group_of[rank].cores, group_of[rank].gpus

    def summary(self) -> str:
        """The set in a line, such as `rank[0-3]/core[0-1],gpu0 rank5/core0`."""
        parts = []
        for group in _merged(self.groups):
            children = [f"core{idset.encode(group.cores, brackets=True)}"] if group.cores else []
            if group.gpus:
                children.append(f"gpu{idset.encode(group.gpus, brackets=True)}")
            parts.append(f"rank{idset.encode(group.ranks, brackets=True)}/{','.join(children)}".rstrip("/"))
        return " ".join(parts)

    def restrict(self, ranks: int) -> "ResourceSet":
        """The part of the set that lies on some ranks."""
        groups = [Group(group.ranks & ranks, group.cores, group.gpus) for group in self.groups]
        return self._derive(groups, self._host_of(), self.properties)

    def ending_by(self, time: float) -> "ResourceSet":
        """The same resources, expiring then at the latest. 0 means never."""
        limited = copy.copy(self)
        limited.expiration = min(filter(None, (self.expiration, time)), default=0.0)
        return limited

    def rerank(self) -> "ResourceSet":
        """The same resources with their ranks numbered from 0, as an instance inside them sees them."""
        return self._renumber({rank: index for index, rank in enumerate(idset.ids(self.ranks))}, self.hosts)

    def reorder(self, hosts: Sequence[str]) -> "ResourceSet":
        """The same resources, with rank N on the Nth of `hosts`. Hosts of one name keep their order."""
        unplaced: dict[str, list[int]] = {}
        for rank, host in reversed(self._host_of().items()):
            unplaced.setdefault(host, []).append(rank)
        new_rank = {}
        for rank, host in enumerate(hosts):
            if not unplaced.get(host):
                raise FormatError(f"the R has {'too few ranks on' if host in unplaced else 'no host'} {host}")
            new_rank[unplaced[host].pop()] = rank
        if left := [host for host, ranks in unplaced.items() if ranks]:
            raise FormatError(f"no rank is left for the R's {hostlist.compress(left)}")
        return self._renumber(new_rank, hosts)

    def find(self, targets: str, *, strict: bool = True) -> int:
        """The ranks that an idset or a hostlist names. Unless `strict`, those not here are passed over."""
        try:
            ranges = idset.decode_ranges(targets)
        except FormatError:
            named, known = dict.fromkeys(hostlist.expand(targets)), set(self.hosts)
            ranks = idset.from_ids(rank for rank, host in self._host_of().items() if host in named)
            if strict and (unknown := hostlist.compress(host for host in named if host not in known)):
                raise FormatError(f"invalid hosts: {unknown}; the hosts are {self.nodelist}") from None
            return ranks
        end = self.ranks.bit_length()
        ranks = self.ranks & idset.from_ids(rank for run in ranges for rank in run[: max(end - run.start, 0)])
        if strict and ranks.bit_count() != sum(run.stop - run.start for run in ranges):
            raise FormatError(f"invalid ranks: {targets}; the ranks are {idset.encode(self.ranks)}")
        return ranks

    def replace(self, **changes: Any) -> "ResourceSet":
        """A copy with other values for some of the constructor's arguments."""
        return ResourceSet(
            **{name: getattr(self, name) for name in self.__slots__ if name != "ranks"} | changes
        )

    def _renumber(self, new_rank: Mapping[int, int], hosts: Sequence[str]) -> "ResourceSet":
        def renumbered(mask: int) -> int:
            return idset.from_ids(new_rank[rank] for rank in idset.ids(mask & self.ranks))

        return self.replace(
            groups=[Group(renumbered(group.ranks), group.cores, group.gpus) for group in self.groups],
            hosts=hosts,
            properties={name: renumbered(ranks) for name, ranks in self.properties.items()},
        )

    def __or__(self, other: "ResourceSet") -> "ResourceSet":
        hosts = self._host_of()
        for rank, host in other._host_of().items():
            if hosts.setdefault(rank, host) != host:
                raise FormatError(
                    f"rank {rank} is {shown(hosts[rank])} in one R and {shown(host)} in the other"
                )
        properties = dict(self.properties)
        for name, ranks in other.properties.items():
            properties[name] = properties.get(name, 0) | ranks
        groups = [*self._overlap(other, or_), *self._outside(other), *other._outside(self)]
        return self._derive(groups, hosts, properties)

    def __and__(self, other: "ResourceSet") -> "ResourceSet":
        groups = [group for group in self._overlap(other, and_) if group.cores or group.gpus]
        return self._derive(groups, self._host_of(), self.properties)

    def __sub__(self, other: "ResourceSet") -> "ResourceSet":
        remains = self._overlap(other, lambda ours, theirs: ours & ~theirs)
        groups = [*(group for group in remains if group.cores or group.gpus), *self._outside(other)]
        return self._derive(groups, self._host_of(), self.properties)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ResourceSet) and self.to_document() == other.to_document()

    def __hash__(self) -> int:
        return hash((self.ranks, self.hosts))

    def __repr__(self) -> str:
        return f"<ResourceSet {self.summary()} on {self.nodelist}>"

    @classmethod
    def decode(cls, data: bytes | str) -> "ResourceSet":
        """Read and check R as JSON."""
        return cls.from_document(values.decode_json(data, "R"))

    def encode(self) -> bytes:
        """R as JSON."""
        return msgspec.json.encode(self.to_document())

    @classmethod
    def from_document(cls, document: object) -> "ResourceSet":
        """Read and check R."""
        top = values.mapping(document, ("R",))
        values.require_keys(top, ("R",), ("version",) if "scheduling" in top else ("version", "execution"))
        if type(top["version"]) is not int or top["version"] != 1:
            values.refuse(("R", "version"), f"must be 1, not {shown(top['version'])}")
        execution = values.mapping(top.get("execution", {"R_lite": [], "nodelist": []}), _EXECUTION)
        values.require_keys(execution, _EXECUTION, ("R_lite", "nodelist"))
        groups, ranks = _read_groups(execution["R_lite"], (*_EXECUTION, "R_lite"))
        starttime = values.seconds(execution.get("starttime", 0), (*_EXECUTION, "starttime"), MAX_COUNT)
        expiration = values.seconds(execution.get("expiration", 0), (*_EXECUTION, "expiration"), MAX_COUNT)
        if 0 < expiration < starttime:
            values.refuse((*_EXECUTION, "expiration"), "must be later than starttime, or 0 for none")
        nslots = None
        if "nslots" in execution:
            nslots = values.whole(execution["nslots"], (*_EXECUTION, "nslots"), 1, MAX_COUNT)
        return cls(
            groups,
            _read_hosts(execution["nodelist"], (*_EXECUTION, "nodelist"), ranks.bit_count()),
            properties=_read_properties(execution.get("properties", {}), (*_EXECUTION, "properties"), ranks),
            starttime=starttime,
            expiration=expiration,
            nslots=nslots,
            scheduling=_read_opaque(top, "scheduling"),
            attributes=_read_opaque(top, "attributes"),
        )

    def to_document(self) -> dict[str, Any]:
        """R as plain data, with equal nodes in one entry."""
        entries = []
        for group in _merged(self.groups):
            children = {"core": idset.encode(group.cores)}
            if group.gpus:
                children["gpu"] = idset.encode(group.gpus)
            entries.append({"rank": idset.encode(group.ranks), "children": children})
        execution: dict[str, Any] = {
            "R_lite": entries,
            "starttime": self.starttime,
            "expiration": self.expiration,
            "nodelist": [self.nodelist] if self.hosts else [],
        }
        if self.nslots is not None:
            execution["nslots"] = self.nslots
        if self.properties and (properties := _within(self.properties, self.ranks)):
            execution["properties"] = {name: idset.encode(ranks) for name, ranks in properties.items()}
        document = {"version": 1, "execution": execution}
        if self.scheduling is not None:
            document["scheduling"] = self.scheduling
        if self.attributes:
            document["attributes"] = self.attributes
        return document

    def _host_of(self) -> dict[int, str]:
        return dict(zip(idset.ids(self.ranks), self.hosts, strict=True))

    def _outside(self, other: "ResourceSet") -> list[Group]:
        """Our groups on the ranks that `other` lacks."""
        return [Group(group.ranks & ~other.ranks, group.cores, group.gpus) for group in self.groups]

    def _overlap(self, other: "ResourceSet", combine: Callable[[int, int], int]) -> list[Group]:
        """The groups on the ranks that both sets have, with the two sides' masks combined."""
        their_groups = _merged(other.groups)
        return [
            Group(shared, combine(ours.cores, theirs.cores), combine(ours.gpus, theirs.gpus))
            for ours in _merged(self.groups)
            for theirs in their_groups
            if (shared := ours.ranks & theirs.ranks)
        ]

    def _derive(
        self, groups: list[Group], host_of: dict[int, str], properties: Mapping[str, int]
    ) -> "ResourceSet":
        merged = _merged([group for group in groups if group.ranks])
        ranks = sum(group.ranks for group in merged)
        return ResourceSet(
            merged,
            [host_of[rank] for rank in idset.ids(ranks)],
            properties=_within(properties, ranks),
            starttime=self.starttime,
            expiration=self.expiration,
            attributes=self.attributes,
        )


def _merged(groups: Sequence[Group]) -> Sequence[Group]:
    """One group for each kind of node, in the order of their first ranks."""
    if len(groups) <= 1:
        return groups
    ranks_of: dict[tuple[int, int], int] = {}
    for group in groups:
        kind = group.cores, group.gpus
        ranks_of[kind] = ranks_of.get(kind, 0) | group.ranks
    merged = [Group(ranks, cores, gpus) for (cores, gpus), ranks in ranks_of.items() if ranks]
    return sorted(merged, key=lambda group: group.ranks & -group.ranks)


def _within(properties: Mapping[str, int], ranks: int) -> dict[str, int]:
    return {name: shared for name, holders in properties.items() if (shared := holders & ranks)}


def _read_idset(value: object, path: Path) -> int:
    text = values.text(value, path)
    try:
        return idset.decode(text)
    except FormatError as error:
        values.refuse(path, error)


def _read_groups(value: object, path: Path) -> tuple[list[Group], int]:
    groups = []
    seen = 0
    for index, item in enumerate(values.sequence(value, path)):
        where = (*path, index)
        entry = values.mapping(item, where)
        values.require_keys(entry, where, ("rank", "children"))
        ranks = _read_idset(entry["rank"], (*where, "rank"))
        if ranks & seen:
            twice = shown(idset.encode(ranks & seen))
            values.refuse((*where, "rank"), f"an earlier entry has {twice} too; list each rank once")
        seen |= ranks
        children = values.mapping(entry["children"], (*where, "children"))
        if "gpu" not in children:
            values.require_keys(children, (*where, "children"), ("core",))
        cores = _read_idset(children.get("core", ""), (*where, "children", "core"))
        gpus = _read_idset(children.get("gpu", ""), (*where, "children", "gpu"))
        if ranks:
            groups.append(Group(ranks, cores, gpus))
    return groups, seen


def _read_hosts(value: object, path: Path, nranks: int) -> list[str]:
    hosts: list[str] = []
    for index, item in enumerate(values.sequence(value, path)):
        text = values.text(item, (*path, index))
        try:
            hosts += hostlist.expand(text)
        except FormatError as error:
            values.refuse((*path, index), error)
        if len(hosts) > MAX_HOSTS:
            values.refuse(path, f"names more than the limit of {MAX_HOSTS} hosts")
    if len(hosts) != nranks:
        values.refuse(path, f"must name one host for each rank of R_lite, {nranks} in all, not {len(hosts)}")
    return hosts


def _read_properties(value: object, path: Path, ranks: int) -> dict[str, int]:
    properties = {}
    for name, holders in values.mapping(value, path).items():
        try:
            check_property_name(name)
        except FormatError as error:
            values.refuse(path, error)
        properties[name] = _read_idset(holders, (*path, name)) & ranks
    return _within(properties, ranks)


def _read_opaque(top: dict[str, Any], key: str) -> dict[str, Any] | None:
    return None if top.get(key) is None else values.mapping(top[key], ("R", key))
