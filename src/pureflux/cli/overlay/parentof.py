"""flux overlay parentof"""

from pureflux.cli.overlay.common import one_rank, overlay_parser
from pureflux.client.hosts import Hosts
from pureflux.client.overlay import Survey
from pureflux.protocol.connection import Connection


def main(argv: list[str]) -> int:
    parser = overlay_parser("parentof", "Print the parent of a rank.")
    parser.add_argument("rank", metavar="RANK")
    options = parser.parse_args(argv)
    with Connection() as connection:
        print(Survey(connection, None).parent_of(one_rank(Hosts(connection), options.rank)))
    return 0
