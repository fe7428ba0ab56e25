"""flux resource"""

from typing import Final

from pureflux.cli.parsing import dispatch

COMMANDS: Final = {
    "list": "list resources by state",
    "info": "count nodes, cores and GPUs",
    "R": "print resources as R (RFC 20)",
}


def main(argv: list[str]) -> int:
    return dispatch("flux resource", __name__, COMMANDS, argv)
