"""flux job kill"""

import argparse
import signal

from pureflux.cli.job_arguments import JobArgument, ask_for_each
from pureflux.cli.parsing import Parser
from pureflux.formats.errors import shown
from pureflux.protocol.jobs import Kill


def main(argv: list[str]) -> int:
    parser = Parser("flux job kill", "Send a signal to the tasks of running jobs.", usage_status=1)
    parser.add_argument("jobs", nargs="+", type=JobArgument, metavar="JOBID")
    add_signal_option(parser)
    options = parser.parse_intermixed_args(argv)
    requests = [Kill(job.id, options.signal) for job in options.jobs]
    return ask_for_each("flux-job: kill", "job-manager.kill", options.jobs, requests)


def add_signal_option(parser: Parser) -> None:
    parser.add_argument(
        "-s", "--signal", type=_signal_number, default="TERM", help="its name or number (default SIGTERM)"
    )


def _signal_number(text: str) -> int:
    name = "SIG" + text.upper().removeprefix("SIG")
    if name in signal.Signals.__members__:
        return signal.Signals[name].value
    if text in map(str, range(1, signal.NSIG)):
        return int(text)
    raise argparse.ArgumentTypeError(f"Invalid signal {shown(text)}: give a name such as USR1, or a number")
