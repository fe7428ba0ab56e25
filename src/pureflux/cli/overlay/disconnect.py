"""flux overlay disconnect"""

import sys
from typing import Final

from pureflux.cli.overlay.common import one_rank, overlay_parser
from pureflux.cli.parsing import CommandError
from pureflux.client.hosts import Hosts
from pureflux.client.overlay import Survey
from pureflux.protocol.connection import Connection
from pureflux.protocol.message import Empty
from pureflux.protocol.overlay import Rank

_PATIENCE_SECONDS: Final = 30.0


def main(argv: list[str]) -> int:
    parser = overlay_parser(
        "disconnect", "Cut off a broker and those below it. They count as lost, and exit."
    )
    parser.add_argument("-r", "--parent", metavar="RANK", help="whom to ask (default: the target's parent)")
    parser.add_argument("target", metavar="TARGET", help="a rank or a host")
    options = parser.parse_args(argv)
    with Connection() as connection:
        hosts = Hosts(connection)
        rank = one_rank(hosts, options.target)
        survey = Survey(connection, _PATIENCE_SECONDS)
        parent = one_rank(hosts, options.parent) if options.parent else survey.parent_of(rank)
        asked = hosts.name(parent)
        print(f"flux-overlay: asking {asked} to disconnect child {hosts.name(rank)}", file=sys.stderr)
        try:
            topic = "overlay.disconnect-subtree"
            connection.call(topic, Rank(rank), Empty, nodeid=parent, timeout=_PATIENCE_SECONDS)
        except TimeoutError:
            raise CommandError(f"{asked} has not answered in {_PATIENCE_SECONDS:g}s") from None
    return 0
