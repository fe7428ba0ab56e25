"""flux kvs"""

from typing import Final

from pureflux.cli.parsing import dispatch

COMMANDS: Final = {
    "get": "print the values of keys",
    "put": "set keys",
    "ls": "list the names in directories",
    "dir": "list a directory's keys with their values",
    "unlink": "remove keys",
    "mkdir": "make empty directories",
    "link": "make a symbolic link",
    "readlink": "print the targets of links",
}


def main(argv: list[str]) -> int:
    return dispatch("flux kvs", __name__, COMMANDS, argv)
