"""flux queue stop"""

from pureflux.cli.queue.switch import switch, switch_parser
from pureflux.protocol.jobs import QueueStart


def main(argv: list[str]) -> int:
    parser = switch_parser("stop", "Start no more jobs. Running jobs go on, and new ones are still accepted.")
    parser.add_argument("--nocheckpoint", action="store_true", help="do not stay stopped after a restart")
    parser.add_argument("-m", "--message", metavar="REASON", help="a reason, for `flux queue status`")
    options = parser.parse_args(argv)
    request = QueueStart(
        start=False,
        all=options.all,
        nocheckpoint=options.nocheckpoint,
        name=options.queue,
        reason=options.message,
    )
    return switch(request, options)
