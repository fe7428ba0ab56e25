"""flux resource"""

from typing import Final

from pureflux.cli.parsing import dispatch

COMMANDS: Final = {
    "list": "list resources by state",
    "tree": "draw the resource graph, with what is in use",
    "info": "count nodes, cores and GPUs",
    "R": "print resources as R (RFC 20)",
    "graph": "print the resource graph as JGF (RFC 40)",
    "status": "list nodes as available, drained, excluded or offline",
    "drain": "keep new jobs off nodes, or list those that are drained",
    "undrain": "let drained nodes have jobs again",
    "eventlog": "print what has happened to the nodes",
    "add-property": "give nodes properties",
    "remove-property": "take properties from nodes",
}


def main(argv: list[str]) -> int:
    return dispatch("flux resource", __name__, COMMANDS, argv)
