"""flux lsattr"""

from pureflux.cli.parsing import Parser
from pureflux.cli.text import printable
from pureflux.client.attributes import get_attribute
from pureflux.protocol.broker import AttrNames
from pureflux.protocol.connection import Connection


def main(argv: list[str]) -> int:
    parser = Parser("flux lsattr", "List the attributes of the broker.", usage_status=1)
    parser.add_argument("-v", "--values", action="store_true", help="print their values too")
    options = parser.parse_args(argv)
    with Connection() as connection:
        for name in sorted(connection.call("attr.list", None, AttrNames).names):
            print(printable(f"{name:<39} {_value(connection, name)}" if options.values else name))
    return 0


def _value(connection: Connection, name: str) -> str:
    try:
        return get_attribute(connection, name)
    except FileNotFoundError:  # a broker may list an attribute that has no value
        return "-"
