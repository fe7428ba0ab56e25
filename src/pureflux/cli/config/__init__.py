"""flux config"""

from typing import Final

from pureflux.cli.parsing import dispatch

COMMANDS: Final = {
    "get": "print the configuration, or one key of it",
    "set": "change one key",
    "unset": "remove one key",
    "reload": "read the configuration's files again",
    "load": "replace the configuration",
    "builtin": "print where pureflux is installed",
}


def main(argv: list[str]) -> int:
    return dispatch("flux config", __name__, COMMANDS, argv)
