"""flux overlay"""

from typing import Final

from pureflux.cli.parsing import dispatch

COMMANDS: Final = {
    "status": "show the tree of brokers, and the state of each",
    "errors": "say why brokers were lost or refused",
    "lookup": "turn ranks into hosts, or hosts into ranks",
    "parentof": "print the parent of a rank",
    "disconnect": "cut off a broker and those below it",
}


def main(argv: list[str]) -> int:
    return dispatch("flux overlay", __name__, COMMANDS, argv)
