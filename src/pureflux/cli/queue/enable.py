"""flux queue enable"""

from pureflux.cli.queue.switch import switch, switch_parser
from pureflux.protocol.jobs import QueueEnable


def main(argv: list[str]) -> int:
    options = switch_parser("enable", "Accept jobs again, after `flux queue disable`.").parse_args(argv)
    return switch(QueueEnable(enable=True, all=options.all, name=options.queue), options)
