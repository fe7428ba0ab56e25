"""Constraints on the nodes that a job may use (RFC 31)."""

from collections.abc import Mapping

import msgspec

from pureflux.formats import hostlist, idset, values
from pureflux.formats.errors import FormatError, shown, suggestion
from pureflux.formats.limits import MAX_CONSTRAINT_TERMS, MAX_DEPTH, MAX_HOSTS
from pureflux.formats.values import Path

_LOGICAL = ("and", "or", "not")
_OPERATORS = ("properties", "hostlist", "ranks", *_LOGICAL)
_NOT_IN_PROPERTIES = frozenset("!&'\"^`|()")


class Constraint(msgspec.Struct, frozen=True):
    """One operator: `and`, `or` or `not` of `terms`, or `properties`, `hostlist` or `ranks` of `operands`."""

    operator: str
    operands: tuple[str, ...] = ()
    terms: tuple["Constraint", ...] = ()

    def select(self, hosts: Mapping[int, str], properties: Mapping[str, int], ranks: int) -> int:
        """The mask of those `ranks` that match, given each rank's host and each property's ranks."""
        matching = ranks
        match self.operator:
            case "properties":
                for name in self.operands:
                    matching &= ~properties.get(name[1:], 0) if name[0] == "^" else properties.get(name, 0)
            case "hostlist":
                wanted = set(hostlist.expand(",".join(self.operands)))
                matching &= idset.from_ids(rank for rank, host in hosts.items() if host in wanted)
            case "ranks":
                end = ranks.bit_length()
                runs = [run for operand in self.operands for run in idset.decode_ranges(operand)]
                matching &= idset.from_ranges(
                    [range(r.start, min(r.stop, end)) for r in runs if r.start < end]
                )
            case "or":
                matching = 0 if self.terms else ranks
                for term in self.terms:
                    matching |= term.select(hosts, properties, ranks)
            case _:
                for term in self.terms:
                    matching = term.select(hosts, properties, matching)
                if self.operator == "not":
                    matching ^= ranks
        return matching


def parse(obj: object, path: Path = ("constraints",)) -> Constraint:
    """Read a constraint object. `path` is its place, for errors."""
    return _Reader().constraint(obj, path, 1)


def check_property_name(name: str) -> None:
    """Refuse a name that RFC 20 does not allow for a property."""
    if not name or not name.isprintable() or not _NOT_IN_PROPERTIES.isdisjoint(name):
        raise FormatError(
            f"invalid property {shown(name)}: a name has printable characters, and none of ! & ' \" ^ ` | ( )"
        )


class _Reader:
    """Reads one constraint, and keeps its totals within the limits."""

    def __init__(self) -> None:
        self._terms = 0
        self._hosts = 0

    def constraint(self, obj: object, path: Path, depth: int) -> Constraint:
        if depth > MAX_DEPTH:
            values.refuse(path, f"constraints nest deeper than the limit of {MAX_DEPTH} levels")
        if not isinstance(obj, dict):
            values.refuse(path, f"must be a mapping such as {{properties: [ssd]}}, not {shown(obj)}")
        terms = tuple(self._operation(operator, items, path, depth) for operator, items in obj.items())
        return terms[0] if len(terms) == 1 else Constraint("and", terms=terms)

    def _operation(self, operator: str, given: object, path: Path, depth: int) -> Constraint:
        if operator not in _OPERATORS:
            values.refuse(
                path, f"unknown operator {shown(operator)}; {suggestion(str(operator), _OPERATORS)}"
            )
        path = (*path, operator)
        items = values.sequence(given, path)
        self._terms += len(items)
        if self._terms > MAX_CONSTRAINT_TERMS:
            values.refuse(path, f"a constraint has at most {MAX_CONSTRAINT_TERMS} terms")
        if operator in _LOGICAL:
            terms = (self.constraint(item, (*path, i), depth + 1) for i, item in enumerate(items))
            return Constraint(operator, terms=tuple(terms))
        return Constraint(
            operator, tuple(self._operand(operator, v, (*path, i)) for i, v in enumerate(items))
        )

    def _operand(self, operator: str, value: object, path: Path) -> str:
        operand = values.text(value, path)
        try:
            if operator == "properties":
                check_property_name(operand.removeprefix("^"))
            elif operator == "hostlist":
                self._hosts += hostlist.count(operand)
            else:
                self._hosts += len(idset.decode_ranges(operand))
        except FormatError as error:
            values.refuse(path, error)
        if self._hosts > MAX_HOSTS:
            values.refuse(path, f"a constraint lists at most {MAX_HOSTS} hosts and ranks")
        return operand
