"""flux resource undrain"""

from pureflux.cli.parsing import Parser
from pureflux.cli.resource.drain import add_changes, change


def main(argv: list[str]) -> int:
    parser = Parser("flux resource undrain", "Let drained nodes have jobs again.")
    add_changes(parser, "undrained")
    change("resource.undrain", parser.parse_args(argv))
    return 0
