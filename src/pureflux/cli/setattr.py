"""flux setattr"""

from pureflux.cli.parsing import Parser
from pureflux.protocol.broker import AttrSet
from pureflux.protocol.connection import Connection


def main(argv: list[str]) -> int:
    parser = Parser("flux setattr", "Set an attribute of the broker.", usage_status=1)
    parser.add_argument("name", metavar="NAME")
    parser.add_argument("value", metavar="VALUE")
    options = parser.parse_args(argv)
    with Connection() as connection:
        try:
            connection.perform("attr.set", AttrSet(options.name, options.value))
        except OSError as error:
            raise OSError(error.errno, error.strerror, options.name) from None
    return 0
