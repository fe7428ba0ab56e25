"""flux job raiseall"""

import argparse

from pureflux.cli.job.killall import add_bulk_options, report_matched
from pureflux.cli.job_arguments import active_states
from pureflux.cli.parsing import Parser
from pureflux.client.listing import find_userid
from pureflux.protocol.connection import Connection
from pureflux.protocol.jobs import Matched, RaiseAll


def main(argv: list[str]) -> int:
    parser = Parser("flux job raiseall", "Raise an exception on all of a user's jobs.", usage_status=1)
    parser.add_argument("type", metavar="TYPE", help="the exception's type: one word")
    parser.add_argument("-s", "--severity", type=int, default=7, metavar="N", help="0 is fatal (default: 7)")
    options = parse_with_selection(parser, argv)
    return raise_on_all(options, options.type, options.severity, "Raised exception on")


def parse_with_selection(parser: Parser, argv: list[str]) -> argparse.Namespace:
    parser.add_argument("note", nargs="*", default=[], metavar="WORD", help="a note for the jobs' records")
    parser.add_argument("-S", "--states", action="append", default=[], help="only jobs in these states")
    add_bulk_options(parser)
    return parser.parse_intermixed_args(argv)


def raise_on_all(options: argparse.Namespace, type: str, severity: int, done: str) -> int:
    userid, states = find_userid(options.user), active_states(options.states)
    request = RaiseAll(not options.force, userid, states, severity, type, " ".join(options.note) or None)
    with Connection() as connection:
        return report_matched(connection.call("job-manager.raiseall", request, Matched), options, done)
