"""The options that choose resources, which all of `flux resource` shares."""

import argparse
import functools
import operator

from pureflux.cli.parsing import CommandError, Parser
from pureflux.client import resources
from pureflux.formats.errors import FormatError
from pureflux.formats.resource_set import ResourceSet
from pureflux.protocol.connection import Connection


def selecting_parser(command: str, description: str, default_states: str) -> Parser:
    parser = Parser(f"flux resource {command}", description)
    states = f"any of {', '.join(resources.STATES)} (default: {default_states})"
    parser.add_argument("-s", "--states", metavar="STATE,...", default=default_states, help=states)
    parser.add_argument("-i", "--include", metavar="TARGETS", help="only these ranks or hosts")
    parser.add_argument("-q", "--queue", metavar="QUEUE,...", action="append", help="only these queues")
    return parser


class Selection:
    def __init__(self, connection: Connection, options: argparse.Namespace) -> None:
        usage = resources.fetch_usage(connection)
        #: The ranks of every queue, and of those that were asked for.
        self.all_queues = self.queues = resources.queue_ranks(connection, usage.all)
        ranks = usage.all.ranks
        if options.queue:
            names = ",".join(options.queue).split(",")
            for name in names:
                if name not in self.all_queues:
                    raise CommandError(f"--queue: {name!r}: no such queue")
            self.queues = {name: mask for name, mask in self.all_queues.items() if name in names}
            ranks &= functools.reduce(operator.or_, self.queues.values())
        if options.include is not None:
            try:
                ranks &= usage.all.find(options.include, strict=False)
            except FormatError as error:
                raise CommandError(f"--include: {error}") from None
        self.by_state = {state: resources.in_state(usage, state) for state in options.states.split(",")}
        if ranks != usage.all.ranks:
            self.by_state = {state: found.restrict(ranks) for state, found in self.by_state.items()}

    def union(self) -> ResourceSet:
        return functools.reduce(operator.or_, self.by_state.values())
