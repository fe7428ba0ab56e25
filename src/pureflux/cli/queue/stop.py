"""flux queue stop"""

from pureflux.cli.queue.switch import closing_parser, switch
from pureflux.protocol.jobs import QueueStart


def main(argv: list[str]) -> int:
    parser = closing_parser("stop", "Start no more jobs. Running jobs go on, and new ones are accepted.")
    options = parser.parse_args(argv)
    return switch(
        QueueStart(False, options.all, options.nocheckpoint, options.queue, options.message), options
    )
