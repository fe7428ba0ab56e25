"""flux event"""

from typing import Final

from pureflux.cli.parsing import dispatch

COMMANDS: Final = {"pub": "publish an event", "sub": "print events as they come"}


def main(argv: list[str]) -> int:
    return dispatch("flux event", __name__, COMMANDS, argv)
