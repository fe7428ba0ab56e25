"""flux config set"""

import contextlib

import msgspec

from pureflux.cli.config.common import TYPES, config_parser, fetch, find
from pureflux.cli.parsing import CommandError
from pureflux.formats import duration
from pureflux.formats.errors import shown
from pureflux.protocol.connection import Connection


def main(argv: list[str]) -> int:
    parser = config_parser("set", "Change one key, until the next reload or restart.")
    parser.add_argument("name", metavar="NAME", help="a key such as policy.limits.duration")
    parser.add_argument("value", metavar="VALUE", help="JSON, or else text")
    kinds = f"read VALUE as {', '.join(TYPES)}"
    parser.add_argument("-t", "--type", choices=TYPES, metavar="TYPE", help=kinds)
    options = parser.parse_args(argv)
    if options.type == "fsd":
        duration.decode(options.value)
    *outer, last = steps = options.name.split(".")
    with Connection() as connection:
        inner = table = fetch(connection)
        kind = options.type or ("string" if isinstance(find(table, steps), str) else None)
        for step in outer:
            if not isinstance(inner := inner.setdefault(step, {}), dict):
                raise CommandError(f"{options.name} cannot be set: {step} is {shown(inner)}, not a table")
        inner[last] = _value(options.value, kind)
        connection.perform("config.load", table)
    return 0


def _value(text: str, kind: str | None) -> object:
    if kind and TYPES[kind] is str:
        return text
    with contextlib.suppress(msgspec.DecodeError, RecursionError):
        return msgspec.json.decode(text, type=TYPES[kind] if kind else object)
    if kind:
        raise CommandError(f"Error parsing {kind} value {shown(text)}; write it as JSON")
    return text
