"""The types of resource that R does not count, such as memory and licences, as fields of a table."""

import errno
import re
from collections.abc import Collection
from typing import Protocol

from pureflux.cli.table import Field
from pureflux.cli.text import printable
from pureflux.formats import idset
from pureflux.protocol.connection import Connection
from pureflux.protocol.reports import Amount, Amounts


class Portion(Protocol):
    #: The places whose unused amounts count, and those whose used ones do.
    unused: int
    used: int


class OtherTypes:
    """A place is a rank, or `outside`, which is one bit above all ranks."""

    def __init__(self, amounts: list[Amount], ranks: int) -> None:
        self.outside = 1 << ranks.bit_length()
        #: The places that have anything unused, and those that have anything in use.
        self.unused = self.used = 0
        self._by_type: dict[str, list[tuple[int, Amount]]] = {}
        for amount in amounts:
            places = self.outside if amount.ranks is None else idset.decode(amount.ranks)
            self._by_type.setdefault(amount.type, []).append((places, amount))
            self.unused |= places if amount.used < amount.total else 0
            self.used |= places if amount.used else 0

    def fields(self, taken: Collection[str]) -> dict[str, Field]:
        """Each is named after its type, as far as the syntax of formats and the `taken` names allow."""
        fields: dict[str, Field] = {}
        for kind, amounts in sorted(self._by_type.items()):
            name = re.sub(r"[^\w-]", "_", kind)
            while name in taken or name in fields:
                name += "_"
            fields[name] = _field(amounts)
        return fields


def number(amount: float) -> float:
    """Whole if it can be, so that it prints without a point."""
    return round(amount) if round(amount, 3) == round(amount) else round(amount, 3)


def _field(amounts: list[tuple[int, Amount]]) -> Field:
    def total(row: Portion) -> float:
        return number(
            sum(
                (places & row.unused).bit_count() * (each.total - each.used)
                + (places & row.used).bit_count() * each.used
                for places, each in amounts
            )
        )

    first = amounts[0][1]
    return Field(printable(first.type.upper() + f"({first.unit})" * bool(first.unit)), total)


def fetch_amounts(connection: Connection) -> list[Amount]:
    """Another scheduler than ours has none."""
    try:
        return connection.call("sched.resource-amounts", None, Amounts).amounts
    except OSError as error:
        if error.errno != errno.ENOSYS:
            raise
        return []
