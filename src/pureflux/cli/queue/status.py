"""flux queue status"""

from pureflux.cli.queue.switch import print_status, status_parser
from pureflux.protocol.connection import Connection


def main(argv: list[str]) -> int:
    options = status_parser("status", "Say whether jobs are accepted and started.").parse_args(argv)
    with Connection() as connection:
        print_status(connection, options, submission=True, scheduling=True)
    return 0
