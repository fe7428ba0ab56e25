"""flux queue start"""

from pureflux.cli.queue.switch import switch, switch_parser
from pureflux.protocol.jobs import QueueStart


def main(argv: list[str]) -> int:
    options = switch_parser("start", "Start jobs again, after `flux queue stop`.").parse_args(argv)
    return switch(QueueStart(start=True, all=options.all, name=options.queue), options)
