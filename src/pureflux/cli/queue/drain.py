"""flux queue drain"""

from pureflux.cli.job_arguments import timeout_argument
from pureflux.cli.parsing import CommandError, Parser
from pureflux.protocol.connection import Connection


def main(argv: list[str]) -> int:
    parser = Parser("flux queue drain", "Wait until every job has ended, held ones too.")
    parser.add_argument(
        "-t", "--timeout", type=timeout_argument, metavar="DURATION", help="fail after this long"
    )
    options = parser.parse_args(argv)
    with Connection() as connection:
        try:
            connection.perform("job-manager.drain", timeout=options.timeout)
        except TimeoutError:
            raise CommandError("drain: timeout") from None
    return 0
