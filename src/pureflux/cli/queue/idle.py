"""flux queue idle"""

from pureflux.cli.job_arguments import timeout_argument
from pureflux.cli.parsing import CommandError, Parser
from pureflux.protocol.connection import Connection
from pureflux.protocol.jobs import Idle


def main(argv: list[str]) -> int:
    parser = Parser("flux queue idle", "Wait until no job runs or can, and print how many are left pending.")
    parser.add_argument(
        "-t", "--timeout", type=timeout_argument, metavar="DURATION", help="fail after this long"
    )
    parser.add_argument("--quiet", action="store_true", help="print nothing if no job is left")
    options = parser.parse_args(argv)
    with Connection() as connection:
        try:
            pending = connection.call("job-manager.idle", None, Idle, timeout=options.timeout).pending
        except TimeoutError:
            raise CommandError("idle: timeout") from None
    if pending or not options.quiet:
        print(f"{pending} jobs")
    return 0
