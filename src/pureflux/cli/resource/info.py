"""flux resource info"""

from pureflux.cli.resource.selection import Selection, selecting_parser
from pureflux.protocol.connection import Connection


def main(argv: list[str]) -> int:
    parser = selecting_parser("info", "Count the instance's nodes, cores and GPUs.", "all")
    options = parser.parse_args(argv)
    with Connection() as connection:
        found = Selection(connection, options).union()
    print(f"{found.nnodes} Nodes, {found.ncores} Cores, {found.ngpus} GPUs")
    return 0
