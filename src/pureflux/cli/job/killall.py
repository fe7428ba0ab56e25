"""flux job killall"""

import argparse
import signal
import sys

from pureflux.cli.job.kill import add_signal_option
from pureflux.cli.parsing import Parser
from pureflux.client.listing import find_userid
from pureflux.protocol.connection import Connection
from pureflux.protocol.jobs import KillAll, Matched


def main(argv: list[str]) -> int:
    parser = Parser("flux job killall", "Send a signal to all of a user's running jobs.", usage_status=1)
    add_signal_option(parser)
    add_bulk_options(parser)
    options = parser.parse_args(argv)
    request = KillAll(not options.force, find_userid(options.user), options.signal)
    with Connection() as connection:
        matched = connection.call("job-manager.killall", request, Matched)
    return report_matched(matched, options, str(signal.strsignal(options.signal)))


def add_bulk_options(parser: Parser) -> None:
    parser.add_argument("-u", "--user", help="whose jobs: a user, or all (default: yours)")
    parser.add_argument("-f", "--force", action="store_true", help="do it; otherwise only count the jobs")


def report_matched(matched: Matched, options: argparse.Namespace, done: str) -> int:
    if matched.count and options.force:
        report = f"{done} {matched.count} jobs ({matched.errors} errors)"
    else:
        report = f"Command matched {matched.count} jobs" + (" (-f to confirm)" if matched.count else "")
    print(f"flux-job: {report}", file=sys.stderr)
    return 1 if matched.errors else 0
