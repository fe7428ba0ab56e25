"""flux queue status"""

from pureflux.cli.queue.switch import print_status, queue_parser
from pureflux.protocol.connection import Connection


def main(argv: list[str]) -> int:
    options = queue_parser("status", "Say whether jobs are accepted and started.").parse_args(argv)
    with Connection() as connection:
        print_status(connection, options, with_submission=True)
    return 0
