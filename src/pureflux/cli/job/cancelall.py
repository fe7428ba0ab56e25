"""flux job cancelall"""

from pureflux.cli.job.raiseall import parse_with_selection, raise_on_all
from pureflux.cli.parsing import Parser


def main(argv: list[str]) -> int:
    parser = Parser("flux job cancelall", "Cancel all of a user's jobs.", usage_status=1)
    return raise_on_all(parse_with_selection(parser, argv), "cancel", 0, "Canceled")
