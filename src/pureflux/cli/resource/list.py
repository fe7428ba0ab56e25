"""flux resource list"""

import argparse
from collections.abc import Iterable, Iterator
from typing import Final

from msgspec import Struct

from pureflux.cli.named_formats import NamedFormat, choose_format, configured_value
from pureflux.cli.resource.amounts import OtherTypes, fetch_amounts
from pureflux.cli.resource.selection import Selection, add_layout, merged, selecting_parser
from pureflux.cli.table import Field, Table
from pureflux.formats import idset
from pureflux.formats.errors import FormatError
from pureflux.formats.resource_set import ResourceSet
from pureflux.protocol.connection import Connection

_COLUMNS: Final = "{state:>10} ?+:{queue:<5} ?:{propertiesx:<10.10+} {nnodes:>6} +:{ncores:>6} +:{ngpus:>5}"
_FORMATS: Final = {
    "default": NamedFormat(_COLUMNS + " {nodelist}", "Counts and hosts"),
    "rlist": NamedFormat(_COLUMNS + " {rlist}", "Counts, and the cores and GPUs of each rank"),
}
_LABELS: Final = {
    "state": Field("STATE"),
    "queue": Field("QUEUE"),
    "properties": Field("PROPERTIES"),
    "propertiesx": Field("PROPERTIES"),
}
_FIELDS: Final = {
    **_LABELS,
    "nnodes": Field("NNODES", lambda row: row.resources.nnodes),
    "ncores": Field("NCORES", lambda row: row.resources.ncores),
    "ngpus": Field("NGPUS", lambda row: row.resources.ngpus),
    "ranks": Field("RANKS", lambda row: idset.encode(row.resources.ranks)),
    "nodelist": Field("NODELIST", lambda row: row.resources.nodelist),
    "rlist": Field("LIST", lambda row: row.resources.summary()),
}


class _Row(Struct):
    resources: ResourceSet
    state: str
    queue: str = ""
    properties: str = ""
    #: Without the names of queues.
    propertiesx: str = ""
    #: The places whose unused amounts of other types count, and those whose used ones do.
    unused: int = 0
    used: int = 0


def main(argv: list[str]) -> int:
    options = _parse(argv)
    text = choose_format(options.format, "resource list", _FORMATS)
    if text is None:
        return 0
    default = options.format in (None, "default") and text == _FORMATS["default"].format
    with Connection() as connection:
        selection = Selection(connection, options)
        amounts = fetch_amounts(connection) if default or not _is_plain(text) else []
    others = OtherTypes(amounts, selection.everything.ranks)
    more = others.fields(_FIELDS)
    if more and default:
        text = _COLUMNS + " +:{nodelist}" + "".join(f" +:{{{name}:>}}" for name in more)
    table = Table(text, _FIELDS | more)
    places = 0
    if table.names & more.keys():
        places = selection.ranks | (others.outside if options.include is None and not options.queue else 0)
    hidden = [] if options.queue else configured_value("resource list", "hidden-queues", list[str]) or []
    rows = list(_rows(selection, hidden, others, places))
    if options.include is not None if options.skip_empty is None else options.skip_empty:
        rows = [row for row in rows if row.resources.ranks or row.unused or row.used]
    joined = merged(rows, table, _LABELS, ("resources", "unused", "used"))
    table.print(table.sorted(joined), header=not options.no_header)
    return 0


def _parse(argv: list[str]) -> argparse.Namespace:
    parser = selecting_parser("list", "List the instance's resources by state.", "free,allocated,down")
    add_layout(parser)
    parser.add_argument(
        "--skip-empty", action=argparse.BooleanOptionalAction, help="leave out empty lines, as -i does"
    )
    return parser.parse_args(argv)


def _is_plain(text: str) -> bool:
    """Whether a format can do without other types."""
    try:
        Table(text, _FIELDS)
    except FormatError:
        return False
    return True


def _rows(selection: Selection, hidden_queues: list[str], others: OtherTypes, places: int) -> Iterator[_Row]:
    """A row for each state and each combination of properties. Other types are counted only in `places`."""
    queues = {name: ranks for name, ranks in selection.queues.items() if name not in hidden_queues}
    properties = dict(sorted(selection.everything.properties.items()))
    for state, resources in selection.by_state.items():
        counted = places & {"up": ~selection.down, "free": ~selection.down, "down": selection.down}.get(
            state, -1
        )
        unused = 0 if state == "allocated" else counted & others.unused
        used = 0 if state == "free" else counted & others.used
        if not (resources.ranks | unused | used) & ~others.outside:
            yield from (_Row(resources, state, queue) for queue in queues or [""])
        for ranks in _alike(resources.ranks | unused | used, properties.values()):
            names = [name for name, having in properties.items() if having & ranks]
            queue = ",".join(name for name, members in queues.items() if members & ranks)
            plain = [name for name in names if name not in selection.all_queues]
            labels = (state, queue, ",".join(names), ",".join(plain))
            yield _Row(resources.restrict(ranks), *labels, unused & ranks, used & ranks)


def _alike(ranks: int, properties: Iterable[int]) -> list[int]:
    """Split ranks into sets with the same properties, in the order of their first ranks."""
    parts = [ranks] if ranks else []
    for having in properties:
        parts = [half for part in parts for half in (part & having, part & ~having) if half]
    return sorted(parts, key=lambda part: idset.lowest(part, 1))
