"""flux queue idle"""

from pureflux.cli.queue.switch import wait_until, waiting_parser
from pureflux.protocol.jobs import Idle


def main(argv: list[str]) -> int:
    parser = waiting_parser("idle", "Wait until no job runs or can, and print how many are left pending.")
    parser.add_argument("--quiet", action="store_true", help="print nothing if no job is left")
    options = parser.parse_args(argv)
    pending = wait_until("idle", options, Idle).pending
    if pending or not options.quiet:
        print(f"{pending} jobs")
    return 0
