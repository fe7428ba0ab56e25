"""flux queue drain"""

from pureflux.cli.queue.switch import wait_until, waiting_parser
from pureflux.protocol.message import Empty


def main(argv: list[str]) -> int:
    options = waiting_parser("drain", "Wait until every job has ended, held ones too.").parse_args(argv)
    wait_until("drain", options, Empty)
    return 0
