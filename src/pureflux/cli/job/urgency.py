"""flux job urgency"""

import argparse
import sys
from typing import Final

from pureflux.cli.job_arguments import JobArgument
from pureflux.cli.parsing import CommandError, Parser
from pureflux.formats.errors import shown
from pureflux.protocol.connection import Connection
from pureflux.protocol.jobs import URGENCY_DEFAULT, URGENCY_EXPEDITE, URGENCY_HOLD, OldUrgency, SetUrgency

_URGENCIES: Final = {
    **{str(urgency): urgency for urgency in range(URGENCY_HOLD, URGENCY_EXPEDITE + 1)},
    "hold": URGENCY_HOLD,
    "default": URGENCY_DEFAULT,
    "expedite": URGENCY_EXPEDITE,
}
_DESCRIPTIONS: Final = {URGENCY_HOLD: "job held", URGENCY_EXPEDITE: "job expedited"}


def main(argv: list[str]) -> int:
    parser = Parser("flux job urgency", "Hold, release or reorder a pending job.", usage_status=1)
    add = parser.add_argument
    add("job", type=JobArgument, metavar="JOBID")
    add("urgency", type=_urgency, metavar="URGENCY", help="0 to 31, hold (0), default (16) or expedite (31)")
    add("-v", "--verbose", action="store_true", help="print the urgency that the job had")
    options = parser.parse_args(argv)
    request = SetUrgency(options.job.id, options.urgency)
    with Connection() as connection:
        try:
            old = connection.call("job-manager.urgency", request, OldUrgency).old_urgency
        except OSError as error:
            raise CommandError(f"{options.job}: {error.strerror}") from None
    if options.verbose:
        print(f"old urgency: {_DESCRIPTIONS.get(old, old)}", file=sys.stderr)
    return 0


def _urgency(text: str) -> int:
    if text.lower() not in _URGENCIES:
        raise argparse.ArgumentTypeError(
            f"{shown(text)} is out of range: give 0 to 31, hold, default or expedite"
        )
    return _URGENCIES[text.lower()]
