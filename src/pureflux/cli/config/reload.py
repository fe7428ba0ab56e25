"""flux config reload"""

from pureflux.cli.config.common import config_parser
from pureflux.client.attributes import get_attribute
from pureflux.protocol.connection import Connection


def main(argv: list[str]) -> int:
    parser = config_parser(
        "reload", "Read the configuration's files again. After a mistake, nothing changes."
    )
    parser.add_argument("--follower-noop", action="store_true", help="do nothing unless this is rank 0")
    options = parser.parse_args(argv)
    with Connection() as connection:
        if not options.follower_noop or get_attribute(connection, "rank") == "0":
            connection.perform("config.reload")
    return 0
