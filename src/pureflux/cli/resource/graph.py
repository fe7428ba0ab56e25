"""flux resource graph"""

import json

from pureflux.cli.parsing import Parser
from pureflux.client.resources import fetch_rank_status, fetch_usage
from pureflux.graph.expansion import Expansion
from pureflux.graph.model import Graph
from pureflux.protocol.connection import Connection


def main(argv: list[str]) -> int:
    Parser("flux resource graph", "Print the resource graph in the JSON Graph Format (RFC 40).").parse_args(
        argv
    )
    with Connection() as connection:
        usage = fetch_usage(connection)
        resources = fetch_rank_status(connection).R.replace(properties=usage.all.properties)
    expansion = Expansion(Graph(resources))
    expansion.update(resources.ranks & ~usage.down.ranks)
    print(json.dumps(expansion.to_document()))
    return 0
