"""flux queue disable"""

from pureflux.cli.queue.switch import closing_parser, switch
from pureflux.protocol.jobs import QueueEnable


def main(argv: list[str]) -> int:
    options = closing_parser("disable", "Refuse new jobs. Those in the queue still run.").parse_args(argv)
    reason = options.message or "disabled by administrator"
    return switch(QueueEnable(False, options.all, options.queue, reason, options.nocheckpoint), options)
