"""flux resource R"""

import json

from pureflux.cli.resource.selection import Selection, selecting_parser
from pureflux.client.resources import fetch_rank_status
from pureflux.protocol.connection import Connection


def main(argv: list[str]) -> int:
    parser = selecting_parser("R", "Print the instance's resources as R (RFC 20).", "all")
    options = parser.parse_args(argv)
    with Connection() as connection:
        selection = Selection(connection, options)
        found = selection.union()
        # Only the inventory has the graph of sockets and pools, which describes the whole and no part of it.
        if not (selection.everything - found).ranks:
            found = found.replace(scheduling=fetch_rank_status(connection).R.scheduling)
    print(json.dumps(found.to_document()))
    return 0
