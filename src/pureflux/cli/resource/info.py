"""flux resource info"""

from pureflux.cli.resource.selection import Selection, selecting_parser


def main(argv: list[str]) -> int:
    parser = selecting_parser("info", "Count the instance's nodes, cores and GPUs.", "all")
    found = Selection(parser.parse_args(argv)).union()
    print(f"{found.nnodes} Nodes, {found.ncores} Cores, {found.ngpus} GPUs")
    return 0
