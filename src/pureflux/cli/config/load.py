"""flux config load"""

import sys

from pureflux.cli.config.common import config_parser, fetch
from pureflux.instance import config_sources
from pureflux.instance.config import RELOADABLE
from pureflux.protocol.connection import Connection


def main(argv: list[str]) -> int:
    parser = config_parser("load", "Replace the configuration, until the next reload or restart.")
    parser.add_argument(
        "path", nargs="?", metavar="PATH", help="a file or a folder (default: TOML or JSON on standard input)"
    )
    path = parser.parse_args(argv).path
    if path:
        new = config_sources.Sources(path).load()
    else:
        new = config_sources.combine([config_sources.parse(sys.stdin.buffer.read(), "standard input")])
    with Connection() as connection:
        fixed = {section: keys for section, keys in fetch(connection).items() if section not in RELOADABLE}
        connection.perform("config.load", fixed | new.table)
    return 0
