"""flux resource R"""

import json

from pureflux.cli.resource.selection import Selection, selecting_parser


def main(argv: list[str]) -> int:
    parser = selecting_parser("R", "Print the instance's resources as R (RFC 20).", "all")
    print(json.dumps(Selection(parser.parse_args(argv)).union().to_document()))
    return 0
