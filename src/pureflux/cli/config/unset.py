"""flux config unset"""

from pureflux.cli.config.common import config_parser, fetch, find
from pureflux.protocol.connection import Connection


def main(argv: list[str]) -> int:
    parser = config_parser("unset", "Remove one key, until the next reload or restart.")
    parser.add_argument("name", metavar="NAME", help="a key such as policy.limits.duration")
    *outer, last = parser.parse_args(argv).name.split(".")
    with Connection() as connection:
        table = fetch(connection)
        if isinstance(inner := find(table, outer), dict) and last in inner:
            del inner[last]
            connection.perform("config.load", table)
    return 0
