"""flux module remove"""

from pureflux.cli.module import parser_for, remove_module
from pureflux.protocol.connection import Connection


def main(argv: list[str]) -> int:
    options = parser_for("remove", force=True, arguments=False).parse_args(argv)
    with Connection() as connection:
        remove_module(connection, options.module, force=options.force)
    return 0
